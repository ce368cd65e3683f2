"""One PyTorch definition to an ONNX graph: portable, or with a node for each fused operation."""

import copy
import gc
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import onnx_ir as ir
import onnxscript.optimizer
import torch
import torch.fx.config
from onnx_ir.passes import common as passes
from torch import Tensor, nn
from torch.export import ExportedProgram

from shoalrt.backends.session import INPUT
from shoalrt.bundle import Precision
from shoalrt.kernels import NAMESPACE, VERSION
from shoalrt_export.networks import Network
from shoalrt_export.networks.base import Outputs
from shoalrt_export.networks.norms import scale_and_shift
from shoalrt_export.ops import FUSED_OPS

OPSET = 20
"""From 23, attention becomes one node, which crashes the builder of TensorRT for RTX."""
DOMAIN = NAMESPACE
PLUGIN = {"plugin_namespace": NAMESPACE, "plugin_version": VERSION}
FOLD_LIMIT = 4096
"""Elements. Larger constants are left for the engine to compute, which keeps the file small."""


class _Selected(nn.Module):
    def __init__(self, network: Network, outputs: Sequence[str]) -> None:
        super().__init__()
        self.network, self._outputs = network, outputs

    def forward(self, image: Tensor) -> Outputs:
        found = self.network(image)
        return {name: found[name] for name in self._outputs}


def trace(network: Network, outputs: Sequence[str], precision: Precision) -> ExportedProgram:
    """Trace a copy of the network at its own input size and a batch of 1."""
    network = copy.deepcopy(network).eval().requires_grad_(False)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            _absorb_statistics(layer)
    if precision == "fp16":
        network.half()
    image = torch.zeros(1, network.config.height, network.config.width, 3, dtype=torch.uint8)
    with _exporting():
        return torch.export.export(_Selected(network, outputs), (image,))


def _absorb_statistics(norm: nn.BatchNorm2d) -> None:
    """Leave the same scale and shift without the variance, which may not fit in FP16."""
    scale, shift = scale_and_shift(norm)
    norm.bias.copy_(shift)
    norm.weight.copy_(scale * (1 + norm.eps) ** 0.5)
    norm.reset_running_stats()


def to_onnx(
    program: ExportedProgram,
    outputs: Sequence[str],
    shared: Mapping[str, ir.ExternalTensor],
    *,
    fused: bool,
) -> ir.Model:
    """The graph, with the weights named in `shared` left in their own file."""
    with _exporting():
        if fused:
            nodes = {op.operator: _as_node(name, op.definition) for name, op in FUSED_OPS.items()}
            program = program.run_decompositions(nodes)
        exported = torch.onnx.export(
            program,
            input_names=[INPUT],
            output_names=list(outputs),
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
        assert exported is not None
        _optimise_around(exported.model, {f"network.{k}": v for k, v in shared.items()})
    passes.ClearMetadataAndDocStringPass()(exported.model)  # it holds this machine's source paths
    return exported.model


def plugins_of(model: ir.Model) -> tuple[str, ...]:
    return tuple(sorted({node.op_type for node in model.graph if node.domain == DOMAIN}))


def _as_node(op_type: str, definition: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def emit(*inputs: Tensor, **attributes: int) -> Tensor:
        like = definition(*inputs, **attributes)  # only for its shape and type
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::{op_type}",
            inputs,
            {**attributes, **PLUGIN},
            dtype=like.dtype,
            shape=like.shape,
            version=1,
        )

    return emit


def _optimise_around(model: ir.Model, shared: Mapping[str, ir.ExternalTensor]) -> None:
    """Optimise with the shared weights disguised as inputs, so that nothing is folded into them."""
    graph = model.graph
    weights = {name: graph.initializers.pop(name) for name in shared if name in graph.initializers}
    for weight in weights.values():
        weight.const_value = None
        graph.inputs.append(weight)
    # Not `optimize`: its rewriting is a third of an export, and engines do the same on loading.
    onnxscript.optimizer.inline(model)
    onnxscript.optimizer.fold_constants(
        model, onnx_shape_inference=True, output_size_limit=FOLD_LIMIT
    )
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.NameFixPass(),
    )(model)
    del graph.inputs[1:]
    for name, weight in weights.items():
        if not weight.uses():
            continue
        stored = ir.val(shared[name].name, const_value=shared[name])
        graph.register_initializer(stored)
        if weight.dtype != stored.dtype:  # engines fold this cast when they load the graph
            cast = ir.node("Cast", [stored], {"to": ir.DataType.FLOAT})
            graph.insert_before(graph[0], cast)
            stored = cast.outputs[0]
            stored.name = name
        weight.replace_all_uses_with(stored)


@contextmanager
def _exporting() -> Iterator[None]:
    """Without the exporter's warnings about its own internals, and two of its overheads."""
    with ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(patch.object(torch.fx.config, "do_not_emit_stack_traces", True))
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(500_000)  # tracing makes millions of objects that all stay alive
        yield
