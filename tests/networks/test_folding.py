import copy

import pytest
import torch
from torch import nn

from shoalrt_export.networks import build
from shoalrt_export.training.folding import freeze_batch_norm
from tests.networks.conftest import NARROW

SETTINGS = {"dmsnet": NARROW, "hybrid": {"back_end": (8,), "batch_norm": True}}


@pytest.mark.parametrize("architecture", ["edge", "precise", "dmsnet", "hybrid"])
def test_folding_changes_no_output_and_no_gradient(scrambled, images, architecture):
    settings = {"width": 96, "height": 64} | SETTINGS.get(architecture, {})
    plain, pictures = scrambled(build(architecture, **settings)).train(), images()
    folded = copy.deepcopy(plain)
    freeze_batch_norm(folded)
    for layer in plain.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.eval()

    def results(network):
        outputs = network(pictures)
        sum(output.square().mean() for output in outputs.values()).backward()
        gradients = [w.grad.flatten() for w in network.parameters() if w.grad is not None]
        return *outputs.values(), torch.cat(gradients)

    for found, expected in zip(results(folded), results(plain), strict=True):
        assert (found - expected).norm() < 5e-3 * expected.norm()
