"""Everything that an engine depends on, and the name that follows from it."""

import hashlib
import json
import platform
import re
from dataclasses import dataclass

from shoalrt.backends.gpu import Gpu, Unavailable
from shoalrt.backends.tensorrt.flavours import Flavour, require_rtx_target
from shoalrt.backends.tensorrt.plugins import gpu_kernels
from shoalrt.bundle import Bundle, Graph, sha256
from shoalrt.errors import BackendError

REVISION = 1
"""Raise it when the builder's settings or the plugins' fields change."""
DIGITS = 12


@dataclass(frozen=True)
class Recipe:
    bundle: Bundle
    graph: Graph
    flavour: Flavour
    architecture: str
    key: str
    """Equal keys mean interchangeable engines. It starts each engine's file name."""


def recipe_for(bundle: Bundle, flavour: Flavour, target: Gpu | str) -> Recipe:
    """`target` is this machine's GPU or, for RTX alone, an architecture such as `sm89`."""
    trt = flavour.bindings()
    architecture = target.architecture if isinstance(target, Gpu) else target
    if flavour.rtx:
        require_rtx_target(architecture)
    elif not isinstance(target, Gpu):
        raise Unavailable(
            f"TensorRT builds only on the GPU that will run the engine, and this machine has no "
            f"{architecture}. Use the tensorrt-rtx backend."
        )
    graph = bundle.graph("fp16", fused=not flavour.rtx)
    ingredients = [
        REVISION,
        graph.sha256,
        bundle.manifest.weights.sha256,
        flavour.name,
        trt.__version__,
        platform.system(),
        platform.machine(),
        architecture,
        # TensorRT picks kernels by timing them on one model of GPU. RTX leaves that to the target.
        target.name if isinstance(target, Gpu) and not flavour.rtx else None,
        _kernels_sha256() if graph.plugins else None,
    ]
    label = re.sub(r"[^A-Za-z0-9]+", "_", bundle.manifest.architecture)[:DIGITS]
    key = f"{label}-{flavour.name}-{architecture}-{digest(json.dumps(ingredients).encode())}"
    return Recipe(bundle, graph, flavour, architecture, key)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:DIGITS]


def _kernels_sha256() -> str:
    """An engine holds the scratch sizes that one build of the kernels asked for."""
    try:
        return sha256(gpu_kernels().path)
    except BackendError as error:
        raise Unavailable(str(error)) from error
