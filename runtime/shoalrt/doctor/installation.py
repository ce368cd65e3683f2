"""The packages that matter to shoalrt, and the combinations of them that do not work."""

import re
from collections.abc import Mapping
from importlib import metadata

from shoalrt.backends.gpu import Gpu, require_driver
from shoalrt.errors import BackendError

RELEVANT = re.compile(
    r"av|numpy|torch|cuda-bindings|onnxruntime.*|opencv.*|tensorrt.*|nvidia-(cuda-runtime|cudnn).*"
)
RIVALS = (
    re.compile(r"onnxruntime(-(gpu|directml|openvino|qnn|rocm|migraphx|training))?"),
    re.compile(r"opencv(-contrib)?-python(-headless)?"),
    re.compile(r"tensorrt-cu\d+-libs"),
    re.compile(r"tensorrt-rtx-cu\d+-libs"),
)
"""Families of packages that install into one folder. `pip check` does not notice."""
TENSORRT_LIBRARIES = re.compile(r"tensorrt(?:-rtx)?-cu(\d+)-libs")


def packages() -> dict[str, str]:
    """Versions, by name."""
    found = {}
    for package in metadata.distributions():
        about = package.metadata
        if "Name" in about:  # an interrupted install can leave none
            name = re.sub(r"[-_.]+", "-", about["Name"]).lower()
            if RELEVANT.fullmatch(name):
                found[name] = about["Version"]
    return dict(sorted(found.items()))


def clashes(installed: Mapping[str, str], gpu: Gpu | None) -> list[str]:
    problems = []
    for family in RIVALS:
        if len(rivals := list(filter(family.fullmatch, installed))) > 1:
            problems.append(
                f"{' and '.join(rivals)} overwrite each other's files. "
                f"Run `pip uninstall {' '.join(rivals)}`, and then install only one."
            )
    for name in installed:
        if gpu and (built_for := TENSORRT_LIBRARIES.fullmatch(name)):
            try:
                require_driver(gpu, name, int(built_for[1]))
            except BackendError as error:
                problems.append(str(error))
    return problems
