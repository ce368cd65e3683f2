"""The counting network against a layer-by-layer transcription."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from shoalrt_export.networks import build

COLUMNS = [
    [(16, 9), (32, 7), (16, 7), (8, 7)],
    [(20, 7), (40, 5), (20, 5), (10, 5)],
    [(24, 5), (48, 3), (24, 3), (12, 3)],
]


def test_hybrid_matches_the_paper(scrambled, images):
    network, image = scrambled(build("hybrid", back_end=(12, 8))), images(40, 24)
    convs = (layer for layer in network.modules() if isinstance(layer, nn.Conv2d))

    def conv(x, channels, kernel, dilation=1):
        layer = next(convs)
        assert layer.weight.shape == (channels, x.shape[1], kernel, kernel)
        return F.conv2d(x, layer.weight, layer.bias, padding="same", dilation=dilation)

    rgb = (image / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    columns = []
    for *pooled, last in COLUMNS:
        x = rgb.permute(0, 3, 1, 2)
        for sizes in pooled:
            x = F.max_pool2d(conv(x, *sizes).relu(), 2)
        columns.append(conv(x, *last).relu())
    x = conv(conv(torch.cat(columns, 1), 12, 3, 2).relu(), 8, 3, 2).relu()
    expected = conv(x, 1, 1).exp().log1p()
    assert expected.shape == (2, 1, 3, 5)
    torch.testing.assert_close(network(image), {"density": expected}, atol=0, rtol=1e-4)


@pytest.mark.parametrize("batch_norm", [False, True])
def test_every_parameter_is_trained(images, batch_norm):
    network = build("hybrid", back_end=(12, 8), batch_norm=batch_norm)
    network(images(32, 32))["density"].sum().backward()
    assert [name for name, weight in network.named_parameters() if not weight.grad.any()] == []
