"""Fine-tunes on 25 frames of one site, and measures on its other recordings, in PyTorch.

python -m benchmarks.fine_tuning SET PREFIX [OPTIONS OF shoalrt train]

The site's pictures have names that start with PREFIX. The weights are thrown away.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from benchmarks.side_by_side.commands import shoalrt, timed
from shoalrt_export.checkpoint import Checkpoint
from shoalrt_export.data.formats import read_dataset
from shoalrt_export.data.recordings import grouped, shot_of
from shoalrt_export.evaluation.table import table
from shoalrt_export.training.comparison import measure

FRAMES = 25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("prefix")
    parser.add_argument("--model", default="edge")
    given, options = parser.parse_known_args()
    site = [
        s for s in read_dataset([given.set]).samples if s.image_path.name.startswith(given.prefix)
    ]
    recordings = grouped(site, lambda sample: shot_of(sample).prefix)
    taken = [sample for some in recordings[::2] + recordings[1::2] for sample in some][:FRAMES]
    others = [sample for some in recordings if not set(some) & set(taken) for sample in some]
    with tempfile.TemporaryDirectory() as scratch:
        data, run = Path(scratch, "site"), Path(scratch, "run")
        (data / "images").mkdir(parents=True)
        for sample in taken:
            shutil.copy(sample.image_path, data / "images")
        points = {sample.image_path.stem: sample.points.tolist() for sample in taken}
        (data / "points.json").write_text(json.dumps(points))
        seconds = timed(shoalrt("train", data, "-o", run, "--from", given.model, *options))[
            "seconds"
        ]
        models = {"before": Checkpoint.load(given.model), "after": Checkpoint.load(run)}
    print(
        table(f"{seconds:.0f} s", {when: measure(model, others) for when, model in models.items()})
    )


if __name__ == "__main__":
    main()
