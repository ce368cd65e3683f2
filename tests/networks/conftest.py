import pytest
import torch
from torch import nn

from shoalrt_export.networks import build

NARROW = {
    "width": 96,
    "height": 64,
    "encoder_widths": (12, 12, 24, 24),
    "encoder_depths": (1, 1, 2, 1),
    "encoder_heads": (1, 2, 3, 4),
    "channels": 16,
    "heads": 2,
    "agent_grid": 3,
}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def scrambled():
    """Gives every parameter an effect: a starting value of 0 or 1 would hide a missing term."""

    @torch.no_grad()
    def scramble(module):
        for layer in module.modules():
            is_matrix = isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d)
            for name, weight in layer.named_parameters(recurse=False):
                if is_matrix and name == "weight":
                    weight.normal_(std=weight[0].numel() ** -0.5)
                else:
                    weight.add_(0.2 * torch.randn_like(weight))
            if isinstance(layer, nn.BatchNorm2d):
                layer.running_mean.normal_(std=0.2)
                layer.running_var.uniform_(0.5, 1.5)
        return module.eval()

    return scramble


@pytest.fixture
def small_dmsnet():
    return lambda **settings: build("dmsnet", **NARROW | settings)


@pytest.fixture
def images():
    def make(width=96, height=64):
        return torch.randint(256, (2, height, width, 3), dtype=torch.uint8)

    return make
