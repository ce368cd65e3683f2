"""H.264: several threads give what one gives, and no frame built on noticed damage is trusted."""

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shoalrt.video import threads
from shoalrt.video.h264 import LossWatch, _sequence, _Unit
from tests.runtime.clips import moving_clip, packets_in, without_packets

GROUPS = "keyint=12:scenecut=0:b-adapt=0:qp=10"
KINDS = {
    "pyramid": GROUPS,
    "open": f"{GROUPS}:open-gop=1",
    "forward": f"{GROUPS}:bframes=0",
    "baseline": f"{GROUPS}:bframes=0:cabac=0:8x8dct=0",
    "refresh": f"{GROUPS}:bframes=0:intra-refresh=1",
    "matrices": f"{GROUPS}:cqm=jvt:slices=3:ref=16",
}


@pytest.fixture(autouse=True)
def _all_frames_are_large(monkeypatch):
    monkeypatch.setattr(threads, "HD_PIXELS", 0)


def clip(path, kind, frames=40):
    return moving_clip(path, "libx264", KINDS[kind], frames)


def trusted(frames):
    return {picture for _, _, picture in frames if picture is not True}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.h264"])
def test_a_sound_file_comes_out_whole(tmp_path, decoded, name, kind):
    for frames in (1, 3, 40):
        path = clip(tmp_path / name, kind, frames)
        found, damage = decoded(path, 1)
        assert len(found) == frames and not damage and True not in [f[2] for f in found]
        assert decoded(path, 2) == decoded(path, 8) == (found, [])
    assert decoded(path, 8, 0.3, 0.2) == decoded(path, 1, 0.3, 0.2)


@pytest.mark.parametrize("cores", [1, 2, 8])
@pytest.mark.parametrize("overlap", [0, 3, 20])
def test_unlike_recordings_joined_into_one_file_are_sound(tmp_path, decoded, cores, overlap):
    parts = [clip(tmp_path / f"{kind}.ts", kind, 20) for kind in ("forward", "matrices", "open")]
    with av.open(str(joined := tmp_path / "a.ts"), "w") as output:
        for number, part in enumerate(parts):
            with av.open(str(part)) as source:
                if not number:
                    stream = output.add_stream_from_template(source.streams.video[0])
                for place, packet in enumerate(list(source.demux())[:-1]):
                    packet.pts += 3003 * (60 + number * (20 - overlap))
                    packet.dts, packet.stream = 20 * number + place, stream
                    output.mux(packet)
    found, damage = decoded(joined, cores)
    assert [f[2] for f in found] == [f[2] for part in parts for f in decoded(part, 1)[0]]
    assert not damage


@pytest.mark.parametrize("every_s", [0.2, 0.5])
def test_sampling_a_cut_with_intra_refresh_and_b_frames_loses_nothing(tmp_path, decoded, every_s):
    path = moving_clip(tmp_path / "a.mkv", "libx264", f"{GROUPS}:intra-refresh=1:bframes=3", 120)
    with av.open(str(path)) as container:
        start = [n for n, packet in enumerate(container.demux()) if packet.is_keyframe][1]
    cut = without_packets(path, tmp_path / "b.mkv", range(start))
    expected = decoded(cut, 1, every_s)
    assert len(expected[0]) > 5
    assert all(decoded(cut, cores, every_s) == expected for cores in (2, 3, 4, 8))


@pytest.mark.parametrize("kind", KINDS)
def test_no_thread_lets_out_a_frame_that_another_may_be_decoding(tmp_path, monkeypatch, kind):
    """The race itself is too rare in small frames to be seen here."""
    monkeypatch.setattr(threads, "usable_cores", lambda: 4)
    with av.open(str(clip(tmp_path / "a.mp4", kind))) as container:
        decoder = threads.ThreadedDecoder(stream := container.streams.video[0], live=False)
        count, packets = stream.codec_context.thread_count, list(container.demux())[:-1]
        attempts = list(decoder._without_lag([*packets[:24], None, *packets[24:]]))
    sent = [packet and packet.pts for packet, _, _ in attempts]
    waits = [
        place - sent.index(frame.pts)
        for place, (packet, _, frames) in enumerate(attempts)
        for frame in frames
        if packet
    ]
    assert count == 5 and len(waits) > 12 and min(waits) >= count


@pytest.mark.parametrize("cores", [1, 3, 8])
@pytest.mark.parametrize("kind", ["pyramid", "open", "forward", "refresh"])
def test_no_frame_built_on_a_broken_one_is_trusted(tmp_path, decoded, kind, cores):
    path = clip(tmp_path / "a.mp4", kind)
    sound, whole, noticed = path.read_bytes(), trusted(decoded(path, 1)[0]), 0
    rng = np.random.default_rng(0)
    for span in packets_in(path)[1:]:
        rest = span[len(span) // 2 :]
        path.write_bytes(sound[: rest.start] + rng.bytes(len(rest)) + sound[rest.stop :])
        frames, damage = decoded(path, cores)
        noticed += bool(damage)
        assert not damage or (trusted(frames) and trusted(frames) <= whole)
    assert noticed >= 20


@pytest.mark.parametrize(("cores", "spoilt"), [(1, 1), (2, 3), (8, 8)])
def test_the_next_picture_on_a_broken_frames_thread_is_not_trusted(
    tmp_path, decoded, cores, spoilt
):
    path = moving_clip(tmp_path / "a.mp4", "libx264", "keyint=1:qp=10", 20)
    sound, rest = path.read_bytes(), packets_in(path)[5][100:]
    path.write_bytes(sound[: rest.start] + b"\xff" * len(rest) + sound[rest.stop :])
    damaged = [index for index, _, picture in decoded(path, cores)[0] if picture is True]
    assert damaged == [*range(5, 6 + spoilt)]


@pytest.mark.parametrize("cores", [1, 8])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_no_frame_built_on_a_missing_one_is_trusted(tmp_path, decoded, name, kind, cores):
    path = clip(tmp_path / name, kind)
    whole, noticed = trusted(decoded(path, 1)[0]), 0
    for lost in [*([number] for number in range(1, 15)), range(5, 12), range(10, 15)]:
        frames, damage = decoded(without_packets(path, path.with_stem("b"), lost), cores)
        noticed += bool(damage)
        assert trusted(frames) <= whole, lost
        assert damage or len(trusted(frames)) == 40 - len(lost), lost
    assert noticed >= 6


def test_frames_that_the_camera_never_encoded_are_no_loss(tmp_path, decoded):
    path = clip(tmp_path / "a.mkv", "forward")
    with av.open(str(path)) as source, av.open(str(slow := tmp_path / "b.mkv"), "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in list(source.demux())[:-1]:
            packet.pts = packet.dts = packet.pts**2 // 50
            packet.stream = stream
            output.mux(packet)
    frames, damage = decoded(slow, 2)
    assert len(trusted(frames)) == 40 and not damage


def golomb(*numbers):
    return "".join(f"{n + 1:0{2 * (n + 1).bit_length() - 1}b}" for n in numbers)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("order", [golomb(0, 4), golomb(2), f"{golomb(1)}0{golomb(3, 0, 2, 9, 1)}"])
def test_the_numbering_is_found_behind_fields_that_x264_does_not_write(order, gaps):
    whole_list, default_list = f"1{golomb(*[1] * 16)}", f"1{golomb(16)}"  # steps of 1, and of -8
    lists = f"1{whole_list}0{default_list}0000{default_list}"
    fields = f"{golomb(0, 1, 0, 0)}0{lists}{golomb(5)}{order}{golomb(2)}{gaps:d}{golomb(9, 5)}0"
    padded = fields.ljust(8 * (size := len(fields) // 8 + 1), "1")
    unit = _Unit(memoryview(b"\x67\x64\x00\x28" + int(padded, 2).to_bytes(size)))
    assert _sequence(unit) == (0, None if gaps else 9, True)


@pytest.fixture(scope="module", params=["a.mp4", "a.ts"])
def stream(request, tmp_path_factory):
    with av.open(str(clip(tmp_path_factory.mktemp("h264") / request.param, "open", 2))) as opened:
        yield opened.streams.video[0]


@settings(derandomize=True, max_examples=200)
@given(st.sampled_from([b"\0\0\0\1", b"\0\0\0\7"]), st.sampled_from(b"\x41\x65\x67"), st.binary())
def test_any_bytes_can_be_read_and_a_first_packet_follows_no_loss(stream, start, kind, rest):
    packet = av.Packet(start + bytes([kind]) + rest)
    packet.pts, packet.time_base = 0, stream.time_base
    assert not LossWatch(stream).follows_loss(packet)


def test_parameter_sets_that_disagree_turn_the_watch_off(tmp_path):
    path = without_packets(clip(tmp_path / "a.mp4", "forward"), tmp_path / "b.mp4", [5])
    fields = f"{golomb(1, 5, 2, 1)}0{golomb(9, 5)}1".ljust(32, "1")
    other = av.Packet(b"\0\0\0\x08\x67\x42\x00\x28" + int(fields, 2).to_bytes(4))
    for first, noticed in (([], 1), ([other], 0)):
        with av.open(str(path)) as container:
            watch = LossWatch(container.streams.video[0])
            assert sum(map(watch.follows_loss, [*first, *list(container.demux())[:-1]])) == noticed


@pytest.mark.parametrize("kind", ["pyramid", "forward"])
def test_frames_after_a_lost_keyframe_do_not_overtake_the_sound_ones(tmp_path, decoded, kind):
    path = clip(tmp_path / "a.mp4", kind)
    found = decoded(without_packets(path, tmp_path / "b.mp4", [12]), 8)[0]
    assert found[:12] == decoded(path, 1)[0][:12]
