"""Counts on three real salmon clips beside reference counts, and how steady they are.

python -m benchmarks.cage_counts CLIPS_FOLDER [--model MODEL]

The references in cage_references.csv are model-labelled: a vision-language model marked each fish
in contrast-stretched frames, without seeing any network's output.
"""

import argparse
import csv
from itertools import groupby, pairwise
from pathlib import Path
from statistics import median

from shoalrt import Pipeline

REFERENCES = Path(__file__).with_name("cage_references.csv")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path)
    parser.add_argument("--model", default="edge")
    arguments = parser.parse_args()
    references = csv.DictReader(REFERENCES.read_text().splitlines())
    with Pipeline(arguments.model) as pipeline:
        for clip, rows in groupby(references, lambda row: row["clip"]):
            counts = [result.count for result in pipeline.stream(arguments.clips / clip)]
            steps = sorted(abs(b - a) / median(counts) for a, b in pairwise(counts))
            print(
                f"{clip}: {min(counts):.0f} to {max(counts):.0f} fish; from frame to frame "
                f"{median(steps):.0%} of the median count, p95 {steps[len(steps) * 95 // 100]:.0%}"
            )
            for row in rows:
                found, reference = counts[int(row["frame"])], int(row["count"])
                print(
                    f"  {row['frame']}: {found:.1f} for {reference}, {found / reference - 1:+.0%}"
                )


if __name__ == "__main__":
    main()
