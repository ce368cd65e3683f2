"""Trying each part for real. Each of these runs in a process of its own, as it may crash."""

import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import av

from shoalrt.backends.check import error_against_cpu
from shoalrt.backends.gpu_session import GpuSession
from shoalrt.benchmark import benchmark
from shoalrt.demo import CLIP, demo_picture
from shoalrt.pipeline import Pipeline
from shoalrt.video.file import VideoFile
from shoalrt.video.hardware import TRIAL_FRAMES


def try_backend(model: Path, backend: str, seconds: float) -> dict[str, Any]:
    with Pipeline(model, backend=backend) as pipeline:
        (session,), (bundle,) = pipeline.sessions, pipeline.bundles
        figures = benchmark(pipeline, CLIP, seconds)
        return {
            # After the timing, so that a fault which comes only with repeated runs shows too.
            "error": error_against_cpu(session, bundle),
            "capture_failed": isinstance(session, GpuSession) and session.capture_failed,
            "benchmark": figures,
        }


def decodes_hevc_on_gpu() -> bool:
    width, height = 640, 360
    frame = av.VideoFrame.from_ndarray(demo_picture(width, height), format="rgb24")
    with tempfile.TemporaryDirectory(prefix="shoalrt-") as scratch:
        with av.open(path := Path(scratch, "trial.mp4"), "w") as container:
            stream = container.add_stream("hevc", rate=30, options={"preset": "ultrafast"})
            stream.codec_context.width, stream.codec_context.height = width, height
            for frame.pts in range(TRIAL_FRAMES):
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
        with closing(VideoFile(path, gpu=True)) as video:
            next(video.decode())
            return video.on_gpu
