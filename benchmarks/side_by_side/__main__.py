"""Times shoalrt, its floor and its peers in one run. It takes about twenty minutes.

python -m benchmarks.side_by_side CLIP... [--peer FILE.onnx]... [--json FILE]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.side_by_side import commands, networks, streams
from shoalrt import Pipeline
from shoalrt.benchmark import machine
from shoalrt.bundle import shipped_models
from shoalrt.files import write_json

PARTS = ("latency", "eager", "video", "start-up", "training")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, nargs="+", metavar="CLIP")
    parser.add_argument("--peer", type=Path, action="append", default=[], help="An ONNX file.")
    parser.add_argument("--model", action="append", default=[], help="A bundle to time as well.")
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--json", type=Path)
    given = parser.parse_args()
    if given.clips[0].suffix.lower() not in (".mp4", ".mov"):
        parser.error("the first clip is looped without re-encoding, which needs an MP4 or MOV.")
    with Pipeline() as pipeline:
        hardware = {"device": pipeline.sessions[0].device, **machine()}
        figures = {"hardware": hardware, "backend": pipeline.backend}
    print("{device}; host {cpu}, {cores} cores".format(**hardware))
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        parts = (
            networks.rows([*shipped_models(), *given.model], given.peer),
            networks.eager_rows(),
            streams.rows(given.clips, scratch),
            commands.start_up_rows(given.clips[0], scratch),
            commands.model_making_rows(scratch),
        )
        for part, rows in zip(PARTS, parts, strict=True):
            if part in (given.only or PARTS):
                print(f"\n{part}")
                for name, row in rows:
                    figures.setdefault(part, {})[name] = row
                    print(f"  {name:<36}", *(f"{k} {v:.4g} " for k, v in row.items()), flush=True)
                    if given.json:
                        write_json(given.json, figures)


if __name__ == "__main__":
    main()
