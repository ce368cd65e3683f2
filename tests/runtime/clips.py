"""Small videos for tests, made with PyAV."""

import csv
import json
import struct
from fractions import Fraction

import av
import numpy as np

from shoalrt.demo import demo_picture


def numbered(number, width=160, height=96):
    """A picture whose grey level gives its number, with a green patch at the top left."""
    image = np.full((height, width, 3), 20 + 4 * (number % 50), np.uint8)
    image[: height // 3, : width // 3] = (20, 180, 60)
    return image


def number_of(image):
    return round((float(np.median(image)) - 20) / 4)


def write_clip(path, images, times_s=None, rate=30, pix_fmt="yuv420p", tags=None, **muxer):
    with av.open(str(path), "w", container_options=muxer) as container:
        stream = container.add_stream("libx264", rate=rate, options={"crf": "12", "g": "10"})
        codec = stream.codec_context
        codec.height, codec.width = images[0].shape[:2]
        codec.pix_fmt = pix_fmt
        if times_s:
            codec.time_base = Fraction(1, 1000)
        for name, value in (tags or {}).items():
            setattr(codec, name, value)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.pts = round(1000 * times_s[index]) if times_s else index
            frame.time_base = Fraction(1, 1000) if times_s else 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def numbered_clip(path, frames=20, **options):
    return write_clip(path, [numbered(number) for number in range(frames)], **options)


def moving_clip(path, codec, settings, frames):
    school = demo_picture(160, 96)
    with av.open(str(path), "w") as container:
        options = {f"{codec.removeprefix('lib')}-params": settings}
        stream = container.add_stream(codec, Fraction(30000, 1001), options, width=160, height=96)
        for number in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(school, number, 1))))
        container.mux(stream.encode(None))
    return path


def packets_in(path):
    data = path.read_bytes()
    with av.open(str(path)) as container:
        packets = [bytes(packet) for packet in container.demux() if packet.size]
    return [range(start := data.index(packet), start + len(packet)) for packet in packets]


def without_packets(path, copy, numbers):
    """As a recorder that never received them would write it."""
    with av.open(str(path)) as source, av.open(str(copy), "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(source.demux()):
            if packet.size and number not in numbers:
                packet.stream = stream
                output.mux(packet)
    return copy


def patch_box(path, box, offset, *numbers):
    data = bytearray(path.read_bytes())
    struct.pack_into(f">{len(numbers)}i", data, data.rindex(box) + offset, *numbers)
    path.write_bytes(data)
    return path


def wipe_second_keyframe(path):
    with av.open(str(path)) as container:
        key = [packet for packet in container.demux() if packet.is_keyframe][1]
    data = bytearray(path.read_bytes())
    data[key.pos : key.pos + key.size] = b"\xff" * key.size
    path.write_bytes(data)
    return path


def recordings_in(output):
    with (output / "recordings.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def results_in(folder):
    """The rows of frames.csv, and the summary."""
    with (folder / "frames.csv").open(newline="") as file:
        return list(csv.DictReader(file, strict=True)), json.loads(
            (folder / "summary.json").read_text()
        )


def playable_frames(path):
    frames = 0
    with av.open(str(path)) as container:
        try:
            for _ in container.decode(video=0):
                frames += 1
        except av.InvalidDataError:  # a player stops at a half-written last frame too
            pass
    return frames
