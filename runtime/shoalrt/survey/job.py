"""What makes two analyses the same: the file, the model, the options and the release."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

from shoalrt import __version__
from shoalrt.pipeline import Pipeline
from shoalrt.survey.options import Options

SAMPLES, SAMPLE_BYTES = 16, 1 << 16
"""Hashing whole videos would take longer than sampling them with `--every`."""


def settings_id(pipeline: Pipeline, options: Options) -> str:
    files = {"weights", "graphs", "int8"} if pipeline.backend == "cpu" else {"weights", "graphs"}
    models = [b.manifest.model_dump(include=files, exclude_none=True) for b in pipeline.bundles]
    region = pipeline.region and asdict(pipeline.region)
    return _digest(__version__, models, region, asdict(options))


def job_id(source: Path, settings: str) -> str:
    """Raises `OSError` if the file cannot be read."""
    status, content = source.stat(), hashlib.sha256()
    with source.open("rb") as file:
        for start in range(0, status.st_size, max(status.st_size // SAMPLES, SAMPLE_BYTES)):
            file.seek(start)
            content.update(file.read(SAMPLE_BYTES))
    place = _digest(str(source.resolve()), status.st_mtime_ns, settings)
    return f"{_digest(status.st_size, content.hexdigest())}-{place}"


def content_of(job: str) -> str:
    """The part that stays the same when the file is moved."""
    return job.partition("-")[0]


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]
