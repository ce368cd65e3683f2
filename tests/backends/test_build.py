"""`shoalrt build`, with RTX's real builder, which proves only that a graph is accepted."""

import os
import shutil
import time
from functools import partial

import pytest

from shoalrt import BackendError, BundleError
from shoalrt.backends.isolation import isolated
from shoalrt.backends.tensorrt.build import build_engine
from shoalrt.bundle import Bundle
from tests.backends.tiny import open_one, write_tiny


@pytest.fixture(autouse=True)
def _builder():
    pytest.importorskip("tensorrt_rtx")


def test_the_shipped_model_builds_with_no_gpu(cli, tmp_path, without_gpu):
    done = cli("build", "-o", tmp_path / "宁德 ø", env=without_gpu)
    (path,) = (tmp_path / "宁德 ø").glob("edge-tensorrt-rtx-sm89-*.engine")
    assert str(path) in done.stdout
    assert [line.split()[0] for line in done.stderr.splitlines()] == ["Building"]
    weights = Bundle.open("edge").folder / "weights.safetensors"
    assert path.stat().st_size > weights.stat().st_size / 2


def test_earlier_files_are_kept_and_a_damaged_one_is_replaced_openly(
    cli, tiny, tmp_path, without_gpu, capfd
):
    (other := tmp_path / "tiny.engine").write_bytes(b"someone's")
    first = build_engine(tiny, tmp_path, gpu="sm_86", backend="tensorrt-rtx")
    written = first.path.stat().st_mtime_ns
    again = build_engine(tiny.folder, tmp_path, gpu="SM86", backend="tensorrt-rtx")
    assert (first.reused, again.reused, again.path) == (False, True, first.path)
    assert first.path.stat().st_mtime_ns == written and capfd.readouterr() == ("", "")

    first.path.write_bytes(first.path.read_bytes()[:100])
    done = cli("build", tiny.folder, "--gpu", "sm86", "-o", tmp_path, env=without_gpu)
    assert f"{first.path} was damaged" in done.stderr
    (rebuilt,) = set(tmp_path.glob("*.engine")) - {other}
    assert rebuilt.stat().st_size > 100 and other.read_bytes() == b"someone's"


def test_an_engine_built_elsewhere_is_the_one_that_the_target_loads(
    cli, machine, tiny, tmp_path, engine_cache, without_gpu
):
    cli("build", tiny.folder, "--gpu", "sm89", "-o", tmp_path, env=without_gpu)
    (built,) = tmp_path.glob("*.engine")
    engine_cache.mkdir(parents=True)
    shutil.copy(built, engine_cache)
    moved = Bundle.open(shutil.copytree(tiny.folder, tmp_path / "moved"))
    open_one(moved, "tensorrt-rtx").close()
    assert machine.fakes["tensorrt-rtx"].seen.plans == [built.read_bytes()] and not machine.builds


@pytest.mark.parametrize(
    ("target", "backend"), [(None, "tensorrt"), ("sm89", "tensorrt"), ("sm86", "tensorrt-rtx")]
)
def test_tensorrt_builds_only_for_this_machines_gpu(
    machine, tiny, engine_cache, monkeypatch, target, backend
):
    monkeypatch.setattr("shoalrt.backends.tensorrt.build.compile_engine", lambda recipe: b"plan")
    built = build_engine(tiny, gpu=target)
    assert (built.backend, built.path.parent) == (backend, engine_cache)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--gpu", "sm90"], "sm89"),
        (["--backend", "tensorrt"], "tensorrt"),
        (["nothing"], "not a model"),
    ],
)
def test_refusals_are_one_line(cli, engine_cache, without_gpu, arguments, message):
    (line,) = cli("build", *arguments, status=1, env=without_gpu).stderr.splitlines()
    assert message in line and not engine_cache.exists()


def test_a_graph_that_is_refused_or_damaged_leaves_no_engine(tmp_path, engine_cache):
    bundle = write_tiny(tmp_path / "model", fp16_operator="NoSuchPool")
    with pytest.raises(BackendError, match=r"cannot read fp16\.onnx.*NoSuchPool"):
        build_engine(bundle, backend="tensorrt-rtx", gpu="sm89")
    (bundle.folder / "fp16.onnx").write_bytes(b"")
    with pytest.raises(BundleError, match="damaged"):
        build_engine(bundle, backend="tensorrt-rtx", gpu="sm89")
    assert not list(engine_cache.glob("*.engine"))


@pytest.mark.parametrize(
    ("function", "timeout_s", "message"),
    [
        (os.abort, None, "It crashed"),
        (partial(int, "x"), None, r"It crashed \(exit status 1\): ValueError"),
        (partial(time.sleep, 60), 0.2, "It did not finish"),
    ],
)
def test_a_builder_that_dies_is_an_error_here(function, timeout_s, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for any core dump
    with pytest.raises(BackendError, match=message):
        isolated(function, "It", timeout_s)
