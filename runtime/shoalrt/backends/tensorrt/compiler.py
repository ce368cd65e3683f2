"""From an ONNX graph to a serialised engine, in a process of its own: builders can abort."""

import logging
from contextlib import chdir
from functools import partial
from typing import Any

from shoalrt.backends.isolation import isolated
from shoalrt.backends.tensorrt import plugins
from shoalrt.backends.tensorrt.flavours import failure, logger
from shoalrt.backends.tensorrt.recipe import Recipe
from shoalrt.bundle import Graph
from shoalrt.errors import BackendError


def compile_engine(recipe: Recipe) -> bytes:
    recipe.bundle.verified_path(recipe.graph)
    logging.getLogger("shoalrt").info(
        "Building the %s engine of %s. This is done once, and can take minutes.",
        recipe.flavour.name,
        recipe.bundle.manifest.name,
    )
    return isolated(partial(compile_here, recipe), f"The {recipe.flavour.name} builder")


def compile_here(recipe: Recipe) -> bytes:
    """The same in this process, whose working folder it changes for a while."""
    trt, graph = recipe.flavour.bindings(), recipe.graph
    creators = plugins.register(trt) if graph.plugins else {}
    builder = trt.Builder(logger(trt))
    # Each tensor keeps the graph's precision. Only TensorRT 10 has any other mode.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger(trt))
    with chdir(recipe.bundle.folder):  # so the parser never has to open a path that is not ASCII
        if not parser.parse_from_file(graph.file):
            raise BackendError(f"{recipe.flavour.name} cannot read {graph.file}: {_why(parser)}")
        _require_plugins(trt, network, graph, creators)
        config = builder.create_builder_config()
        if recipe.flavour.rtx:
            config.num_compute_capabilities = 1
            capability = getattr(trt.ComputeCapability, recipe.architecture.upper())
            if not config.set_compute_capability(capability, 0):
                raise failure(trt, f"build for {recipe.architecture}")
        if (plan := builder.build_serialized_network(network, config)) is None:
            raise failure(trt, f"build {graph.file}")
    return bytes(plan)


def _why(parser: Any) -> str:
    if not parser.num_errors:
        return "it gave no reason"
    first = parser.get_error(0)
    return ": ".join(filter(None, [first.node_operator(), first.node_name(), first.desc()]))


def _require_plugins(trt: Any, network: Any, graph: Graph, creators: dict[str, Any]) -> None:
    """The parser can put standard layers in a node's place, and say nothing."""
    used = [op_type for op_type, creator in creators.items() if creator.used]
    kinds = [network.get_layer(index).type for index in range(network.num_layers)]
    layers = kinds.count(trt.LayerType.PLUGIN_V3)
    if set(graph.plugins) - set(used) or layers < len(graph.plugins):
        raise BackendError(
            f"{graph.file} needs the plugins {', '.join(graph.plugins)}, but TensorRT made "
            f"{layers} plugin layers, from {', '.join(used) or 'none'}. Export the model again."
        )
