"""Updates a network's weights by a recipe, and keeps their running average."""

import copy
import math
from typing import Any

import torch
from torch import Tensor

from shoalrt.errors import ShoalError
from shoalrt_export.networks import Network
from shoalrt_export.training.recipe import Recipe
from shoalrt_export.training.rounding import Rounding

WARM_UP = 0.02
"""The share of a cosine schedule over which the rate rises."""
MAX_SKIPPED = 10
"""Steps in a row whose gradients may be not finite, and dropped, before training gives up."""
DIVERGED = "Training diverged. Start again with a lower learning_rate."


def rate_factor(schedule: str, progress: float) -> float:
    if schedule == "polynomial":
        return (1 - progress) ** 0.9
    if schedule == "cosine":
        return min(1, 0.05 + progress / WARM_UP) * (1 + math.cos(math.pi * progress)) / 2
    return 1


class Optimiser:
    """AdamW on `network`. `averaged` is the network to validate and to keep."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self._network, self._recipe = network, recipe
        self._skipped = 0
        self.averaged = copy.deepcopy(network).eval().requires_grad_(False)
        self._rounding = Rounding(network) if recipe.rounding else None
        self._trained = {n: p for n, p in network.named_parameters() if p.requires_grad}
        groups: dict[tuple[bool, bool], list[Tensor]] = {}
        for name, weight in self._trained.items():
            groups.setdefault((name.startswith("encoder."), weight.ndim > 1), []).append(weight)
        settings: list[dict[str, Any]] = [
            {
                "params": weights,
                "peak": recipe.learning_rate * (recipe.encoder_rate if in_encoder else 1),
                "weight_decay": recipe.weight_decay if is_matrix else 0,
            }
            for (in_encoder, is_matrix), weights in groups.items()
        ]
        self._adam = torch.optim.AdamW(settings, fused=True)
        self._pairs = list(
            zip(self.averaged.learnt_state().values(), network.learnt_state().values(), strict=True)
        )

    def step(self, loss: Tensor, progress: float, steps_done: int) -> None:
        recipe = self._recipe
        self._adam.zero_grad()
        loss.backward()
        limit = recipe.max_gradient_norm or math.inf
        if not torch.nn.utils.clip_grad_norm_(self._trained.values(), limit).isfinite():
            self._skipped += 1
            if self._skipped > MAX_SKIPPED:
                raise ShoalError(DIVERGED)
            return
        self._skipped = 0
        factor = rate_factor(recipe.schedule, progress)
        for group in self._adam.param_groups:
            group["lr"] = group["peak"] * factor
        self._adam.step()
        if self._rounding:
            self._rounding.step(progress, factor)
        decay = min(recipe.average, steps_done / (steps_done + 10))  # forgets the start quickly
        for average, current in self._pairs:
            if average.is_floating_point():
                average.lerp_(current, 1 - decay)

    def state(self) -> dict[str, Tensor]:
        """All that `restore` needs besides the averaged weights."""
        state = {f"weights/{name}": value for name, value in self._network.learnt_state().items()}
        for name, weight in self._trained.items():
            state |= {f"{key}/{name}": value for key, value in self._adam.state[weight].items()}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        self._network.load_learnt_state(
            {n: state[f"weights/{n}"] for n in self._network.learnt_state()}
        )
        for name, weight in self._trained.items():
            if (step := state.get(f"step/{name}")) is not None:
                # The fused update walks memory, so the moments need the weight's own strides.
                self._adam.state[weight] = {"step": step.to(weight.device, copy=True)} | {
                    key: torch.empty_like(weight).copy_(state[f"{key}/{name}"])
                    for key in ("exp_avg", "exp_avg_sq")
                }
