"""The engine cache. Its files and locks are real; its engines are fakes (see fakes.py)."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from shoalrt import BackendError, OutputError
from shoalrt.backends import gpu
from shoalrt.backends.agreement import Disagreement
from shoalrt.backends.tensorrt import probe, recipe
from shoalrt.backends.tensorrt.build import build_engine
from shoalrt.backends.tensorrt.cache import Entry
from shoalrt.backends.tensorrt.flavours import RTX, TENSORRT
from shoalrt.bundle import Bundle
from tests.backends.fakes import GPU
from tests.backends.tiny import open_one


def engines(folder):
    return [path.read_bytes() for path in folder.glob("*.engine")]


def test_an_engine_is_built_once(machine, tiny, engine_cache):
    for _ in range(2):
        open_one(tiny, "tensorrt").close()
    assert machine.builds == engines(engine_cache) == [b"plan 0"]
    assert machine.fakes["tensorrt"].seen.plans == [b"plan 0"] * 2


@pytest.mark.parametrize("content", [b"", b"pla", b"plan 9"])
def test_a_damaged_engine_is_rebuilt_and_never_loaded(machine, tiny, engine_cache, content):
    open_one(tiny, "tensorrt").close()
    next(engine_cache.glob("*.engine")).write_bytes(content)
    open_one(tiny, "tensorrt").close()
    assert machine.fakes["tensorrt"].seen.plans == [b"plan 0", b"plan 1"]
    assert engines(engine_cache) == [b"plan 1"]


def test_an_engine_that_no_longer_loads_is_rebuilt(machine, tiny, engine_cache):
    open_one(tiny, "tensorrt").close()
    machine.fakes["tensorrt"].refused = {b"plan 0", b"plan 1"}
    with pytest.raises(BackendError, match=r"could not load the engine: Wrong version$"):
        open_one(tiny, "tensorrt")
    assert engines(engine_cache) == [b"plan 0"]  # the fault may not have been its own
    open_one(tiny, "tensorrt").close()
    assert engines(engine_cache) == [b"plan 2"]


@pytest.mark.parametrize("factor", [np.nan, 0, 1.1])
def test_a_wrong_engine_is_not_kept_nor_rebuilt_until_the_driver_changes(
    machine, tiny, engine_cache, monkeypatch, factor
):
    fake = machine.fakes["tensorrt"]
    fake.compute = lambda image: {k: v * factor for k, v in machine.cpu(image).items()}
    with pytest.raises(Disagreement, match="differs from the CPU"):
        open_one(tiny, "tensorrt")
    with pytest.raises(Disagreement, match=r"differs from the CPU.*delete .*rejected"):
        open_one(tiny, "tensorrt")
    assert len(machine.builds) == 1 and not engines(engine_cache) and not machine.driver.live

    fake.compute = machine.cpu
    monkeypatch.setattr(gpu, "find_gpu", lambda: replace(GPU, cuda=(13, 1)))
    open_one(tiny, "tensorrt").close()
    assert engines(engine_cache) == [b"plan 1"]


def test_nothing_is_built_on_kernels_that_do_not_launch(machine, cpu_kernels, monkeypatch):
    for module in (probe, recipe):
        monkeypatch.setattr(module, "gpu_kernels", lambda: cpu_kernels)
    probe.require_kernels(GPU)  # the fake's device memory is the host's, so this really runs

    def refuse(*_):
        raise BackendError("No kernel image is available.")

    monkeypatch.setattr(cpu_kernels, "launch", refuse)
    with pytest.raises(gpu.Unavailable, match=r"No kernel image.*CUDAARCHS=89 .*CUDA 13\.0"):
        open_one(Bundle.open("edge"), "tensorrt")
    assert not machine.builds and not machine.driver.live

    monkeypatch.setattr("shoalrt.backends.tensorrt.build.compile_engine", lambda recipe: b"plan")
    assert build_engine("edge").backend == "tensorrt-rtx"


def test_a_cached_engine_is_checked_too(machine, tiny):
    open_one(tiny, "tensorrt").close()
    stuck = machine.cpu(np.zeros((32, 48, 3), np.uint8))
    machine.fakes["tensorrt"].compute = lambda image: stuck
    with pytest.raises(Disagreement):
        open_one(tiny, "tensorrt")


def test_rtx_gets_its_compiled_kernels_back_unless_they_are_damaged(machine, tiny, engine_cache):
    for _ in range(2):
        open_one(tiny, "tensorrt-rtx").close()
    (path,) = engine_cache.glob("*.jit")
    whole = path.read_bytes()
    path.write_bytes(whole[:-1])
    open_one(tiny, "tensorrt-rtx").close()
    assert machine.fakes["tensorrt-rtx"].seen.compiled == [b"compiled\nkernels"]
    assert path.read_bytes() == whole


def test_concurrent_starts_share_one_build(engine_cache):
    builds = []

    def build():
        builds.append(b"plan")
        time.sleep(0.2)
        return b"plan"

    def start(_):  # each has a lock of its own, as a process would
        return Entry(engine_cache, "key").open(build, lambda plan, new: (plan, new), "machine")

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(start, range(4))) == [(b"plan", False)] * 3 + [(b"plan", True)]
    assert builds == engines(engine_cache) == [b"plan"]


def test_an_unusable_folder_is_named(machine, tiny, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SHOALRT_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(OutputError, match="SHOALRT_CACHE"):
        open_one(tiny, "tensorrt")


def test_the_key_changes_with_everything_that_an_engine_depends_on(machine, tmp_path, monkeypatch):
    edge, library = Bundle.open("edge"), tmp_path / "kernels"
    library.write_bytes(b"one build")
    monkeypatch.setattr(recipe, "gpu_kernels", lambda: SimpleNamespace(path=library))

    def key(flavour=TENSORRT, target=GPU, **changes):
        bundle = replace(edge, manifest=edge.manifest.model_copy(update=changes))
        return recipe.recipe_for(bundle, flavour, target).key

    other = {"sha256": "0" * 64}
    keys = [
        key(),
        key(RTX),
        key(RTX, "sm86"),
        key(target=replace(GPU, name="Fake RTX 4090")),
        key(weights=edge.manifest.weights.model_copy(update=other)),
        key(graphs=[graph.model_copy(update=other) for graph in edge.manifest.graphs]),
    ]
    assert key(name="renamed") == keys[0] and key(RTX, "sm89") == keys[1]
    for change in (
        lambda: library.write_bytes(b"another build"),
        lambda: setattr(machine.fakes["tensorrt"], "__version__", "99.0"),
        lambda: monkeypatch.setattr("platform.system", lambda: "Another"),
        lambda: monkeypatch.setattr("platform.machine", lambda: "another"),
        lambda: monkeypatch.setattr(recipe, "REVISION", recipe.REVISION + 1),
    ):
        change()
        keys.append(key())
    assert len(set(keys)) == len(keys)
