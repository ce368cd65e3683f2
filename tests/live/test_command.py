"""`shoalrt run` on a live source, as a process."""

import configparser
import json
import os
import shlex
import signal
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.live.senders import PASSWORD, free_port, shoalrt_run
from tests.runtime.clips import numbered_clip, playable_frames, results_in

UNIT = Path(__file__).parents[2] / "examples" / "shoalrt.service"


def read_until(process, lines, status):
    for line in process.stdout:
        lines.append(json.loads(line))
        if lines[-1]["status"] == status:
            return
    raise AssertionError(process.stderr.read())


@pytest.mark.parametrize(
    ("link", "stop"), [("rtsp", signal.SIGINT), ("rtp", signal.SIGTERM)], indirect=["link"]
)
def test_an_outage_is_a_gap_and_stopping_is_complete(link, tmp_path, stop):
    lines = []
    with shoalrt_run(link.url, "-o", tmp_path, "--overlay", "--jsonl", "--roi=0,0,.5,1") as run:
        with link.send():
            read_until(run, lines, "ok")
        read_until(run, lines, "gap")
        read_until(run, lines, "gap")
        with link.send("320x240"):
            read_until(run, lines, "ok")
            read_until(run, lines, "ok")
        run.send_signal(stop)
        printed = run.stdout.read() + run.stderr.read()
        assert run.wait() == 0, printed
    (folder,) = tmp_path.glob("*/")
    rows, summary = results_in(folder)
    gaps = [row for row in rows if row["status"] == "gap"]
    assert (summary["status"], summary["frames"]) == ("complete", len(rows) - len(gaps))
    assert all(row["count"] == "" and row["utc"] for row in gaps)
    assert any(g["start_s"] < float(gaps[1]["time_s"]) < g["end_s"] for g in summary["gaps"])
    assert [line["time_s"] for line in lines] == [float(r["time_s"]) for r in rows[: len(lines)]]
    assert lines[-1]["age_s"] > 0 and lines[-1]["count"] is not None
    assert playable_frames(folder / "overlay.mp4") >= len(rows) - 1
    assert 'class="gap"' in (folder / "report.html").read_text(encoding="utf-8")
    written = [p.read_bytes() + bytes(p) for p in tmp_path.rglob("*") if p.is_file()]
    assert PASSWORD.encode() not in b"".join(written) + f"{printed}{lines}".encode()


def test_an_end_time_ends_a_live_run(cli, link, tmp_path):
    with link.send():
        cli("run", link.url, "-o", tmp_path, "--end=2", "--every=0.5")
    rows, summary = results_in(*tmp_path.glob("*/"))
    assert summary["status"] == "complete" and 1 <= len(rows) <= 5


def test_json_lines_of_a_file_and_a_reader_that_leaves(tmp_path):
    clip = numbered_clip(tmp_path / "a.mp4", 900)
    with shoalrt_run(clip, "-o", tmp_path, "--jsonl") as run:
        line = json.loads(run.stdout.readline())
        run.stdout.close()
        assert "Traceback" not in run.stderr.read() and run.wait() == 130
    assert (line["frame"], line["source"], line["utc"]) == (0, str(clip), None)
    assert results_in(tmp_path / "a")[1]["status"] == "partial"


@pytest.mark.parametrize("link", ["rtp"], indirect=True)
def test_the_systemd_units_command_serves_and_stops_cleanly(link, tmp_path):
    """This runs its command as systemd would, and not systemd."""
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(UNIT.read_text())
    _, name, *arguments = shlex.split(unit["Service"]["ExecStart"])
    values, port = {"${SOURCE}": link.url, "${STATE_DIRECTORY}": tmp_path}, free_port()
    arguments = [values.get(argument, argument) for argument in arguments]
    environment = os.environ | {"SHOALRT_TOKEN": ""}
    with link.send(), shoalrt_run(*arguments, "--jsonl", "--listen", port, env=environment) as run:
        read_until(run, [], "ok")
        with urlopen(f"http://127.0.0.1:{port}/state.json") as response:
            assert name == "run" and json.load(response)["source"] == link.url
        run.terminate()
        run.communicate()
    assert run.returncode == 0 and results_in(*tmp_path.glob("*/"))[1]["status"] == "complete"
