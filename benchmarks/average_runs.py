"""Averages the weights of runs that began from the same model, as the shipped `edge`'s were.

python -m benchmarks.average_runs RUN RUN... -o FILE.safetensors

The result has the first run's record of training.
"""

import argparse
from pathlib import Path

from shoalrt_export.checkpoint import Checkpoint


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("-o", "--output", type=Path, required=True)
    given = parser.parse_args()
    checkpoints = [Checkpoint.load(run) for run in given.runs]
    states = [checkpoint.network.state_dict() for checkpoint in checkpoints]
    for name, weight in states[0].items():
        if weight.is_floating_point():
            weight.copy_(sum(state[name] for state in states) / len(states))
    checkpoints[0].save(given.output)


if __name__ == "__main__":
    main()
