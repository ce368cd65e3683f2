"""Opening a model on TensorRT: find or build its engine, load it, and check it."""

from functools import partial

from shoalrt.backends import cuda
from shoalrt.backends.check import checked_session
from shoalrt.backends.gpu import Gpu
from shoalrt.backends.gpu_session import GpuSession
from shoalrt.backends.tensorrt import plugins
from shoalrt.backends.tensorrt.cache import Entry, cache_folder
from shoalrt.backends.tensorrt.compiler import compile_engine
from shoalrt.backends.tensorrt.engine import Engine
from shoalrt.backends.tensorrt.flavours import FLAVOURS
from shoalrt.backends.tensorrt.probe import require_kernels
from shoalrt.backends.tensorrt.recipe import recipe_for
from shoalrt.bundle import Bundle


def open_tensorrt(bundle: Bundle, backend: str, gpu: Gpu) -> GpuSession:
    flavour = FLAVOURS[backend]
    flavour.check_driver(gpu)
    recipe = recipe_for(bundle, flavour, gpu)
    if recipe.graph.plugins:
        require_kernels(gpu)
        plugins.register(flavour.bindings())
    entry = Entry(cache_folder(), recipe.key)

    def load(plan: bytes, new: bool) -> GpuSession:
        before = b"" if new else entry.read_compiled()  # they may be why the last engine failed
        engine = Engine(flavour, plan, before)
        session = checked_session(engine, bundle, gpu)
        if (compiled := engine.compiled_kernels()) != before:
            entry.keep_compiled(compiled)
        return session

    with cuda.current():
        return entry.open(partial(compile_engine, recipe), load, repr(gpu))
