"""Building an engine ahead of time."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shoalrt.backends.gpu import Gpu, Unavailable, find_gpu
from shoalrt.backends.tensorrt.cache import Entry, cache_folder
from shoalrt.backends.tensorrt.compiler import compile_engine
from shoalrt.backends.tensorrt.flavours import FLAVOURS, RTX, TENSORRT
from shoalrt.backends.tensorrt.probe import require_kernels
from shoalrt.backends.tensorrt.recipe import Recipe, recipe_for
from shoalrt.bundle import DEFAULT_MODEL, Bundle, ModelName
from shoalrt.errors import BackendError

DEFAULT_ARCHITECTURE = "sm89"
"""The RTX 40 series."""


@dataclass(frozen=True)
class Built:
    path: Path
    backend: str
    architecture: str
    reused: bool
    """Whether it was there already."""
    replaced: tuple[Path, ...] = ()
    """Copies of the same engine that did not match their checksums, and are gone."""


def build_engine(
    model: ModelName | Bundle = DEFAULT_MODEL,
    folder: Path | None = None,
    *,
    gpu: str | None = None,
    backend: str = "auto",
) -> Built:
    """Write a `.engine` file into `folder`, or by default into the cache, where runs look for it.

    `gpu` is an architecture such as `sm89`: by default this machine's, if it has a GPU. `auto`
    takes TensorRT where that can build here, and otherwise TensorRT for RTX, which needs no GPU.
    """
    bundle = model if isinstance(model, Bundle) else Bundle.open(model)
    recipe = _recipe(bundle, _target(gpu), backend)
    entry = Entry(folder or cache_folder(), recipe.key)
    about = recipe.flavour.name, recipe.architecture
    with entry.locked():
        earlier = entry.files()
        if whole := next(filter(entry.read, earlier), None):
            return Built(whole, *about, reused=True)
        path = entry.replace(compile_engine(recipe))
    return Built(path, *about, reused=False, replaced=tuple(earlier))


def _target(architecture: str | None) -> Gpu | str:
    architecture = architecture and architecture.lower().replace("_", "")
    with suppress(BackendError):  # RTX builds with no driver, or a broken one
        if architecture in (None, (local := find_gpu()).architecture):
            return local
    return architecture or DEFAULT_ARCHITECTURE


def _recipe(bundle: Bundle, target: Gpu | str, backend: str) -> Recipe:
    if backend == "auto":
        if isinstance(target, Gpu):
            with suppress(Unavailable):
                return _recipe(bundle, target, TENSORRT.name)
        return _recipe(bundle, target, RTX.name)
    if backend not in FLAVOURS:
        raise BackendError(f"Only {' and '.join(FLAVOURS)} have engines, not {backend!r}.")
    flavour = FLAVOURS[backend]
    if isinstance(target, Gpu) and not flavour.rtx:
        flavour.check_driver(target)
    recipe = recipe_for(bundle, flavour, target)
    if isinstance(target, Gpu) and recipe.graph.plugins:
        require_kernels(target)
    return recipe
