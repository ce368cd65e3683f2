"""Makes a PyTorch function an operator that stays one node through `torch.export`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Definition = TypeVar("Definition", bound=Callable[..., Tensor])


@dataclass(frozen=True)
class FusedOp:
    """`operator` is what a traced network calls; `definition` is what it computes."""

    operator: Any
    definition: Callable[..., Tensor]


FUSED_OPS: dict[str, FusedOp] = {}
"""Every fused operation, by the `op_type` of its node in a fused graph."""


def fused(op_type: str) -> Callable[[Definition], Definition]:
    """Register a function whose tensors are positional and whose integers are keyword-only.

    The tensors become the node's inputs and the integers its attributes.
    """

    def register(definition: Definition) -> Definition:
        name = definition.__name__
        schema = torch.library.infer_schema(definition, mutates_args=()).replace("SymInt", "int")
        torch.library.define(f"shoalrt::{name}", schema)
        torch.library.impl(f"shoalrt::{name}", "CompositeImplicitAutograd", definition)
        operator = getattr(torch.ops.shoalrt, name).default
        FUSED_OPS[op_type] = FusedOp(operator, definition)
        return cast(Definition, operator)

    return register
