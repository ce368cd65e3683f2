// Each loop asks again only once it has its answer, so a slow link gets fewer frames, never old ones.
const ALARMS = {
  connecting: "Connecting", down: "No signal", closed: "Stopped", unreachable: "shoalrt is not answering",
  black: "Black picture", blank: "Blank picture", frozen: "Frozen picture",
};
const element = (id) => document.getElementById(id);
const shown = (value, format) => (value === null || value === undefined ? "–" : format(value));

async function poll(path, pauseMs, use, fail) {
  for (;;) {
    try {
      const response = await fetch(location.origin + "/" + path, { signal: AbortSignal.timeout(4000) });
      if (response.status === 200) await use(response);
      else fail();
    } catch {
      fail();
    }
    await new Promise((resume) => setTimeout(resume, pauseMs));
  }
}

function showState(state) {
  const alarm = ALARMS[state.link] ?? ALARMS[state.latest?.status] ?? "";
  const latest = (alarm ? null : state.latest) ?? {};
  document.body.classList.toggle("stale", alarm !== "");
  const texts = {
    alarm,
    count: shown(latest.count_smooth, Math.round),
    link: state.link,
    fps: shown(state.fps, (fps) => `${fps.toFixed(1)} FPS`),
    age: shown(latest.age_s, (age) => `${Math.round(1000 * age)} ms`),
    dropped: shown(latest.dropped, (frames) => `${frames} frames`),
    clarity: shown(latest.clarity, String),
  };
  for (const [id, text] of Object.entries(texts)) element(id).textContent = text;
  if (state.history) {
    element("source").textContent = state.source;
    element("model").textContent = `${state.model} on ${state.backend}`;
    showHistory(state.history, state.history_s);
  }
}

function showHistory(history, spanS) {
  const top = 5 * Math.ceil(Math.max(1, ...history.map(([, count]) => 1.1 * count)) / 5);
  const commands = history.map(([ago, count], index) => {
    if (count === null) return "";
    const point = `${100 + (100 * ago) / spanS} ${99 - (99 * count) / top}`;
    return index && history[index - 1][1] !== null ? `L${point}` : `M${point}h0`;
  });
  element("history").setAttribute("d", commands.join(""));
  element("range").textContent = `Last ${spanS / 60} minutes, 0 to ${top} fish`;
}

async function showPicture(response) {
  const picture = element("picture");
  const previous = picture.src;
  picture.src = URL.createObjectURL(await response.blob());
  URL.revokeObjectURL(previous);
  await picture.decode();
}

poll("state.json", 200, async (response) => showState(await response.json()), () => showState({ link: "unreachable" }));
poll("frame.jpg", 40, showPicture, () => {});
