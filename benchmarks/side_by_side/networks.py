"""Latency at batch 1: our models on each backend, peers' graphs, and the papers' networks."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime

from shoalrt import Pipeline
from shoalrt.arrays import Image
from shoalrt.backends import BACKENDS
from shoalrt.backends.gpu import Unavailable
from shoalrt.demo import demo_picture
from shoalrt.hardware import usable_cores

ROUNDS, TURN_S = 30, 0.15
REST_S = 0.1
"""For the last contender's threads to stop spinning."""


def peer(path: Path) -> Callable[[], object]:
    """The network alone on a random input, with ONNX Runtime's own settings on the CPU."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    (given,) = session.get_inputs()
    if not all(isinstance(side, int) for side in given.shape):
        raise SystemExit(f"{path}: its input is {given.shape}. Export it at a fixed size.")
    picture = np.random.default_rng(0).random(given.shape, np.float32)
    return partial(session.run, None, {given.name: picture})


def count_and_mask(pipeline: Pipeline, picture: Image) -> object:
    return pipeline(picture).mask


def in_turns(contenders: dict[str, Callable[[], object]], rounds: int = ROUNDS) -> dict[str, float]:
    """Median milliseconds. Taking turns gives each the same share of a busy host's bad moments."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(REST_S)
            call()
            until = time.perf_counter() + TURN_S
            while (start := time.perf_counter()) < until:
                call()
                times[name].append(1000 * (time.perf_counter() - start))
    return {name: median(found) for name, found in times.items()}


def rows(models: Sequence[str], peers: Sequence[Path]) -> Iterator[tuple[str, dict[str, float]]]:
    contenders = {f"{path.stem}, network alone": peer(path) for path in peers}
    with ExitStack() as stack:
        for model in models:
            for backend in BACKENDS:
                try:
                    pipeline = stack.enter_context(Pipeline(model, backend=backend))
                except Unavailable:
                    continue
                manifest = pipeline.bundles[0].manifest
                if backend == "cpu-fp32" and not manifest.int8:
                    continue  # it is the same as cpu
                name = f"{model} on {backend}"
                picture = demo_picture(manifest.width, manifest.height)
                contenders[f"{name}, network alone"] = partial(pipeline.sessions[0], picture)
                contenders[f"{name}, Pipeline"] = partial(count_and_mask, pipeline, picture)
        yield from ((name, {"ms": ms}) for name, ms in in_turns(contenders).items())


def eager_rows() -> Iterator[tuple[str, dict[str, float]]]:
    from benchmarks.exported_dmsnet import eager, in_new_process  # it imports PyTorch
    from shoalrt_export.settings import network_config
    from shoalrt_export.training.start import untrained

    for architecture in ("dmsnet", "hybrid"):
        config = network_config(architecture, {})
        load = partial(eager, partial(untrained, architecture, config))
        yield (
            f"paper-size {architecture}",
            {"ms": in_new_process(load, config.width, config.height)[0]},
        )
