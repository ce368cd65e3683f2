"""Writes a bundle, once each of its graphs has been checked against PyTorch."""

import copy
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from shoalrt.arrays import Image
from shoalrt.backends.agreement import TOLERANCE, relative_error
from shoalrt.backends.onnx_runtime import CpuSession
from shoalrt.backends.session import Outputs
from shoalrt.bundle import MANIFEST, Bundle, File, Graph, Manifest, Precision, sha256
from shoalrt.demo import demo_picture
from shoalrt.errors import BundleError
from shoalrt.files import require_empty, write_json
from shoalrt_export.checkpoint import Checkpoint
from shoalrt_export.export.graph import plugins_of, to_onnx, trace
from shoalrt_export.export.stepping import run_fused
from shoalrt_export.export.weights import WEIGHTS_FILE, external_tensors, stored_tensors
from shoalrt_export.int8.graph import quantise

PRECISIONS: tuple[Precision, ...] = ("fp32", "fp16")

Report = Callable[[str, float], None]
"""Told each file's name and its relative error against PyTorch."""


def write_bundle(
    checkpoint: Checkpoint,
    folder: Path,
    *,
    name: str | None = None,
    calibration: Sequence[Image] = (),
    report: Report = lambda file, error: None,
) -> Bundle:
    """Export into `folder`, which must be new or empty. It appears whole or not at all.

    With `calibration` pictures of the network's input size, it also gets an 8-bit graph.
    """
    folder = folder.resolve()
    require_empty(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    network = checkpoint.network
    with tempfile.TemporaryDirectory(prefix=".shoalrt-", dir=folder.parent) as scratch:
        draft = Path(scratch) / "bundle"
        draft.mkdir()
        graphs = _write_files(checkpoint, draft, report)
        manifest = Manifest(
            name=name or folder.name,
            architecture=network.architecture,
            width=network.config.width,
            height=network.config.height,
            outputs=checkpoint.outputs,
            classes=network.config.classes,
            weights=File(file=WEIGHTS_FILE, sha256=sha256(draft / WEIGHTS_FILE)),
            graphs=tuple(graphs),
            int8=_write_int8(draft / graphs[0].file, calibration, report) if calibration else None,
            trained=checkpoint.training is not None,
            training=checkpoint.training,
            licences=checkpoint.licences,
        )
        write_json(draft / MANIFEST, manifest.model_dump(mode="json"))
        folder.mkdir(exist_ok=True)
        for path in sorted(draft.iterdir(), key=lambda path: path.name == MANIFEST):
            path.rename(folder / path.name)
    return Bundle(folder, manifest)


def _write_files(checkpoint: Checkpoint, folder: Path, report: Report) -> list[Graph]:
    checkpoint = copy.deepcopy(checkpoint)
    network, outputs = checkpoint.network, checkpoint.outputs
    picture = demo_picture(network.config.width, network.config.height)

    def check(file: str, found: Outputs, expected: Outputs, precision: Precision) -> None:
        error = relative_error(found, expected)
        if error > TOLERANCE[precision]:
            raise BundleError(
                f"{file} differs from PyTorch by {error:.1%}, so no bundle was written. "
                "The weights may have diverged in training."
            )
        report(file, error)

    unrounded = checkpoint.predict(picture)
    tensors = stored_tensors(network)
    checkpoint.save(folder / WEIGHTS_FILE, tensors)
    network.load_state_dict(tensors)
    expected = checkpoint.predict(picture)
    check(WEIGHTS_FILE, expected, unrounded, "fp16")

    shared, graphs = external_tensors(folder / WEIGHTS_FILE), []
    for precision in PRECISIONS:
        program = trace(network, outputs, precision)
        can_fuse = any(getattr(n.target, "namespace", "") == "shoalrt" for n in program.graph.nodes)
        for fused in (False, True) if precision == "fp16" and can_fuse else (False,):
            path = folder / f"{precision}{'-fused' if fused else ''}.onnx"
            model = to_onnx(program, outputs, shared, fused=fused)
            ir.save(model, path)
            found = run_fused(path, picture) if fused else CpuSession(path)(picture)
            check(path.name, found, expected, precision)
            plugins = plugins_of(model)
            graphs.append(
                Graph(file=path.name, sha256=sha256(path), precision=precision, plugins=plugins)
            )
    return graphs


def _write_int8(fp32: Path, pictures: Sequence[Image], report: Report) -> File:
    path = fp32.with_name("int8.onnx")
    ir.save(quantise(fp32, pictures), path)
    exact, rounded = CpuSession(fp32), CpuSession(path)
    error = float(np.mean([relative_error(rounded(p), exact(p)) for p in pictures]))
    if error > TOLERANCE["int8"]:
        raise BundleError(
            f"In 8 bits this model differs from FP32 by {error:.0%}, so no bundle was written. "
            "Train it on with the edge recipe, or leave out --calibrate."
        )
    report(path.name, error)
    return File(file=path.name, sha256=sha256(path))
