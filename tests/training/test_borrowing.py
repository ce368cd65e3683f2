import pytest
import torch

from shoalrt_export.networks import build
from shoalrt_export.training.borrowing import Borrowing


@pytest.mark.parametrize("most", [0, 0.8])
@torch.no_grad()
def test_an_example_feels_its_neighbour_only_when_it_borrows(most):
    torch.manual_seed(0)
    network = build("edge", width=64, height=64)
    images = torch.randint(255, (3, 64, 64, 3), dtype=torch.uint8)
    images[2] //= 4
    torch.optim.swa_utils.update_bn([images], network)
    borrowing = Borrowing(network.eval(), most, seed=0)
    first, again, beside_another = (network(images[[0, n]])["mask"][0] for n in (1, 1, 2))
    assert torch.equal(first, again)
    assert torch.equal(first, beside_another) == (most == 0)
    borrowing.steps += 1
    assert torch.equal(first, network(images[:2])["mask"][0]) == (most == 0)
