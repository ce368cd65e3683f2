import json

import pytest
import torch
from safetensors import safe_open

from shoalrt import BundleError, InputError, Pipeline
from shoalrt.demo import demo_picture
from shoalrt_export.checkpoint import Checkpoint
from shoalrt_export.networks import build, dinov2, dinov2_checkpoint


def test_our_pass_through_the_backbone_is_timms(backbone):
    encoder = dinov2.Dinov2()
    dinov2_checkpoint.load_published(encoder, backbone)
    side, x = dinov2.TRAINED_GRID, torch.zeros(1, 3, 1, 1)
    ours = encoder(x.expand(1, 3, 16 * side, 16 * side))[:, -dinov2.WIDTH :].flatten(2).mT
    theirs = encoder.vit.forward_features(x.expand(1, 3, 14 * side, 14 * side))[:, 1:]
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


def test_another_backbone_is_refused(tmp_path):
    (tmp_path / dinov2_checkpoint.FILE).write_bytes(b"other")
    with pytest.raises(InputError, match="of facebook/dinov2-small"):
        Checkpoint.load("precise", tmp_path)


def test_running_it_unexported_says_what_to_do():
    with pytest.raises(BundleError, match="shoalrt export precise"):
        Pipeline("precise")


def test_a_size_that_would_exhaust_memory_is_refused():
    with pytest.raises(ValueError, match="no more pixels than 1920x1088"):
        build("precise", width=4096, height=2176)


def test_fine_tuning_stores_only_the_decoder(cli, backbone, labelled, tmp_path):
    small = ["--set=width=64", "--set=height=64", "--set=simulated=0", "--epochs=1"]
    cli("train", labelled, "-o", tmp_path, "--from=precise", "--backbone", backbone, *small)
    for name in ("model", "resume"):
        with safe_open(tmp_path / f"{name}.safetensors", "pt") as file:
            assert not any("encoder" in key for key in file.offset_keys())
    tuned, shipped = Checkpoint.load(tmp_path, backbone), Checkpoint.load("precise", backbone)
    torch.testing.assert_close(*(c.network.encoder.state_dict() for c in (tuned, shipped)))
    assert not torch.equal(*(c.network.density_output.weight for c in (tuned, shipped)))


def test_the_exported_bundle_finds_fish_and_builds_for_sm89(cli, backbone, tmp_path):
    bundle = tmp_path / "precise"
    cli("export", "precise", "-o", bundle, "--backbone", backbone)
    assert "facebook/dinov2-small" in json.loads((bundle / "manifest.json").read_text())["licences"]
    with Pipeline(bundle) as pipeline:
        assert 12 < pipeline(demo_picture(640, 384)).count < 30
    Checkpoint.load(bundle, tmp_path)  # it is whole, and looks for no backbone
    pytest.importorskip("tensorrt_rtx")
    cli("build", bundle, "--gpu=sm89", "--backend=tensorrt-rtx", "-o", tmp_path)
    assert next(tmp_path.glob("*-sm89-*.engine")).stat().st_size > 40e6
