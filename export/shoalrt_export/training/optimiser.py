"""Updates a network's weights by a recipe, and keeps their running average."""

import copy
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from shoalrt.errors import ShoalError
from shoalrt_export.networks import Network
from shoalrt_export.training.recipe import Recipe
from shoalrt_export.training.rounding import Rounding

WARM_UP = 0.02
"""The share of a cosine schedule over which the rate rises."""
MAX_SKIPPED = 10
"""Steps in a row whose gradients may be not finite, and dropped, before training gives up."""
MOMENTS = "exp_avg", "exp_avg_sq", "momentum_buffer"
DIVERGED = "Training diverged. Start again with a lower learning_rate."


def rate_factor(schedule: str, progress: float) -> float:
    if schedule == "polynomial":
        return (1 - progress) ** 0.9
    if schedule == "cosine":
        return min(1, 0.05 + progress / WARM_UP) * (1 + math.cos(math.pi * progress)) / 2
    return 1


class Optimiser:
    """Trains `network` in place. `averaged` is the network to validate and to keep."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self._network, self._recipe = network, recipe
        self._skipped = 0
        self.averaged = copy.deepcopy(network).eval().requires_grad_(False)
        self._rounding = Rounding(network) if recipe.rounding else None
        self._trained = {n: p for n, p in network.named_parameters() if p.requires_grad}
        self._views = {
            name: _matrix(weight.detach())
            for name, weight in self._trained.items()
            if recipe.optimiser == "muon" and _mixes_channels(name, weight)
        }
        """Muon takes only matrices, so it updates these, which share the weights' memory."""
        rest = {name: weight for name, weight in self._trained.items() if name not in self._views}
        self._methods: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(_groups(rest, recipe), fused=True)
        ]
        if self._views:
            muon = torch.optim.Muon(_groups(self._views, recipe), adjust_lr_fn="match_rms_adamw")
            self._methods.append(muon)
        self._averages, self._currents = (
            [value for value in each.learnt_state().values() if value.is_floating_point()]
            for each in (self.averaged, network)
        )

    def begin(self, progress: float, steps_done: int) -> None:
        """Before a batch's forward pass, so that a resumed run rounds on the same steps."""
        if self._rounding:
            self._rounding.begin(progress, steps_done)

    def step(self, loss: Tensor, progress: float, steps_done: int) -> None:
        recipe = self._recipe
        self._network.zero_grad()
        loss.backward()
        limit = recipe.max_gradient_norm or math.inf
        if not torch.nn.utils.clip_grad_norm_(self._trained.values(), limit).isfinite():
            self._skipped += 1
            if self._skipped > MAX_SKIPPED:
                raise ShoalError(DIVERGED)
            return
        self._skipped = 0
        factor = rate_factor(recipe.schedule, progress)
        for name, view in self._views.items():
            gradient = self._trained[name].grad
            view.grad = None if gradient is None else _matrix(gradient)
        for method in self._methods:
            for group in method.param_groups:
                group["lr"] = group["peak"] * factor
            method.step()
        if self._rounding:
            self._rounding.shrink(factor)
        decay = min(recipe.average, steps_done / (steps_done + 10))  # forgets the start quickly
        get_ema_multi_avg_fn(decay)(self._averages, self._currents, None)

    def state(self) -> dict[str, Tensor]:
        """All that `restore` needs besides the averaged weights."""
        state = {f"weights/{name}": value for name, value in self._network.learnt_state().items()}
        for name, _, kept in self._kept():
            state |= {f"{key}/{name}": value for key, value in kept.items()}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        self._network.load_learnt_state(
            {n: state[f"weights/{n}"] for n in self._network.learnt_state()}
        )
        for name, weight, kept in self._kept():
            if (step := state.get(f"step/{name}")) is not None:
                kept["step"] = step.to(weight.device, copy=True)
            for key in MOMENTS:
                if (moment := state.get(f"{key}/{name}")) is not None:
                    # The fused update walks memory, so the moments need the weight's own strides.
                    kept[key] = torch.empty_like(weight).copy_(moment)

    def _kept(self) -> Iterator[tuple[str, Tensor, dict[str, Tensor]]]:
        """Each weight by name, with what its method remembers of it."""
        for method in self._methods:
            for group in method.param_groups:
                for name, weight in zip(group["param_names"], group["params"], strict=True):
                    yield name, weight, method.state[weight]


def _groups(weights: Mapping[str, Tensor], recipe: Recipe) -> list[dict[str, Any]]:
    groups: dict[tuple[bool, bool], list[tuple[str, Tensor]]] = {}
    for name, weight in weights.items():
        groups.setdefault((name.startswith("encoder."), weight.ndim > 1), []).append((name, weight))
    return [
        {
            "params": named,
            "peak": recipe.learning_rate * (recipe.encoder_rate if in_encoder else 1),
            "weight_decay": recipe.weight_decay if is_matrix else 0,
        }
        for (in_encoder, is_matrix), named in groups.items()
    ]


def _mixes_channels(name: str, weight: Tensor) -> bool:
    """Unlike a norm, a depth-wise kernel or a table of biases."""
    return name.endswith(".weight") and weight.ndim in (2, 4) and min(weight.shape[:2]) > 1


def _matrix(weight: Tensor) -> Tensor:
    """A row for each output. Kernels must lie in memory with their channels last."""
    return weight.movedim(1, -1).view(len(weight), -1)
