"""TensorRT for RTX accepts every architecture. That says nothing of its numerics or its speed."""

import pytest

from shoalrt.bundle import Bundle

pytest.importorskip("tensorrt_rtx")


def assert_builds(cli, model, folder):
    cli("build", model, "--gpu=sm89", "--backend=tensorrt-rtx", "-o", folder)
    (engine,) = folder.glob("*-sm89-*.engine")
    bundle = Bundle.open(model)
    assert engine.stat().st_size > (bundle.folder / bundle.manifest.weights.file).stat().st_size / 2


def test_hybrid_builds_for_sm89(cli, tmp_path):
    """`edge` is built in tests/backends/test_build.py."""
    assert_builds(cli, "hybrid", tmp_path)


def test_dmsnet_builds_for_sm89(cli, tmp_path):
    """Every layer has the paper's shape, but a stage's identical blocks are not repeated."""
    bundle = tmp_path / "dmsnet"
    cli("export", "--untrained=dmsnet", "--set=encoder_depths=1,1,1,1", "-o", bundle)
    assert_builds(cli, bundle, tmp_path)
