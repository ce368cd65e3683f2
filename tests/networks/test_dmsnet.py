"""The whole segmentation network."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from benchmarks.model_sizes import ABLATIONS, size
from benchmarks.plain_dmsnet import plain
from shoalrt_export.networks import build


def relative_error(found, expected):
    return ((found - expected).norm() / (expected - expected.mean()).norm()).item()


def test_the_default_is_the_papers_size():
    assert size("dmsnet") == pytest.approx((35.51, 71.03), rel=0.1)


def test_the_encoder_without_cdglu_is_transnext_tiny():
    with torch.device("meta"):
        encoder = build("dmsnet", cdglu=False).encoder
    classifier = 576 * 1000 + 1000
    parameters = sum(weight.numel() for weight in encoder.parameters()) + classifier
    assert parameters == pytest.approx(28.2e6, abs=0.1e6)  # as its README gives it


@pytest.mark.parametrize("row", ABLATIONS)
def test_each_ablation_matches_its_plain_form(scrambled, small_dmsnet, images, row):
    network, image = scrambled(small_dmsnet(**ABLATIONS[row][0])), images()
    assert relative_error(network(image)["mask"], plain(network)(image)["mask"]) < 1e-4


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("7a", {"ConvGLU"}),
        ("7b, 8a", {"CDGLU", "ECA"}),
        ("7c", {"CDGLU", "ECA", "PCSA"}),
        ("7d", {"CDGLU", "ECA", "PCSA", "ACAF"}),
        ("8b", {"CDGLU", "SE"}),
        ("8c", {"CDGLU", "CBAM"}),
        ("8d", {"CDGLU", "SimAM"}),
    ],
)
def test_each_ablation_has_the_modules_of_its_row(small_dmsnet, row, expected):
    kinds = {type(layer).__name__ for layer in small_dmsnet(**ABLATIONS[row][0]).modules()}
    assert kinds & {"ConvGLU", "CDGLU", "ECA", "SE", "CBAM", "SimAM", "PCSA", "ACAF"} == expected


def test_the_baseline_is_wired_as_the_paper_says(scrambled, small_dmsnet, images):
    network, image = scrambled(small_dmsnet(pcsa=False, acaf=False)), images()
    x, scales = network.normalise(image), []
    patches = [(4, 3), (2, 1), (2, 1), (2, 1)]
    for stage, neck, steps in zip(network.encoder.stages, network.neck, patches, strict=True):
        x = F.conv2d(x, stage.patches.weight, stage.patches.bias, *steps)
        x = stage.patch_norm(x.permute(0, 2, 3, 1))
        for block in stage.blocks:
            x = x + block.attention(block.attention_norm(x))
            x = x + block.mixer(block.mixer_norm(x))
        x = stage.norm(x).permute(0, 3, 1, 2)
        scales.append(neck(x))
    x = scales.pop()
    for stage in network.decoder:
        x = stage.refine(scales.pop() + F.interpolate(x, scale_factor=2, mode="bilinear"))
    torch.testing.assert_close(network(image)["mask"], network.mask_head(x))


def test_the_plain_form_shares_the_weights_and_leaves_the_network_alone(small_dmsnet):
    network = small_dmsnet()
    before = repr(network)
    assert set(plain(network).parameters()) == set(network.parameters())
    assert repr(network) == before


@pytest.mark.parametrize(("width", "height"), [(96, 64), (64, 32), (32, 128)])
def test_one_set_of_weights_trains_at_any_size(scrambled, small_dmsnet, images, width, height):
    network = scrambled(small_dmsnet(classes=("water", "fish", "net", "diver"))).train()
    mask = network(images(width, height))["mask"]
    assert mask.shape == (2, 3, height // 4, width // 4)
    mask.square().mean().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_gradients_match_the_plain_form(scrambled, small_dmsnet, images):
    network, image = scrambled(small_dmsnet()), images()

    def gradient(module):
        loss = module(image)["mask"].square().mean()
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, network.parameters())])

    assert relative_error(gradient(network), gradient(plain(network))) < 1e-3


def test_fp16_is_close_to_fp32(scrambled, small_dmsnet, images):
    network, image = scrambled(small_dmsnet()), images()
    expected = network(image)["mask"]
    found = network.half()(image)["mask"]
    assert found.dtype == torch.float32
    assert relative_error(found, expected) < 0.02


def test_it_trains_under_bf16_autocast(scrambled, small_dmsnet, images):
    network, image = scrambled(small_dmsnet()), images()
    with torch.autocast("cpu", torch.bfloat16):
        found = network(image)["mask"]
    assert found.dtype == torch.float32
    assert relative_error(found, network(image)["mask"]) < 0.15
    found.square().mean().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"width": 500}, "multiples of 32"),
        ({"encoder_widths": (8, 8, 8)}, "encoder_widths must be 4 positive numbers"),
        ({"encoder_depths": (1, 0, 1, 1)}, "encoder_depths must be 4 positive numbers"),
        ({"encoder_heads": (5, 6, 12, 24)}, "multiples of encoder_heads"),
        ({"channels": 6, "heads": 2}, "channels must be a multiple of 4"),
        ({"heads": 3}, r"of heads \(3\)"),
        ({"heads": 0}, "heads must be positive"),
        ({"agent_grid": 0}, "agent_grid must be positive"),
        ({"cdglu_attention": "ECA"}, "one of eca, se, cbam, simam, not 'ECA'"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        build("dmsnet", **settings)


ONLY_TORCH = """
import sys, torch
before = set(sys.modules)
import benchmarks.plain_dmsnet, shoalrt_export.ops
from shoalrt_export.networks import build
image = torch.zeros(1, 64, 64, 3, dtype=torch.uint8)
build("hybrid", back_end=(8,))(image)
build("dmsnet", encoder_widths=(24,) * 4, encoder_depths=(1,) * 4, channels=8).eval()(image)
def packages(modules):
    return {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
print(*sorted(packages(sys.modules) - packages(before)))
"""


def test_the_papers_networks_need_only_torch():
    command, root = [sys.executable, "-c", ONLY_TORCH], Path(__file__).parents[2]
    imported = subprocess.check_output(command, cwd=root, text=True).split()
    assert imported == ["benchmarks", "shoalrt_export"]
