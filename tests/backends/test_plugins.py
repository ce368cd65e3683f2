"""The real plugins, on TensorRT's real classes, into the CPU build of the kernels.

The tests play the parser, the builder and the runtime, which need a GPU to take a plugin.
Fields and tensor descriptions are the real types, and plugins are created through C++.
"""

import inspect
import operator
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from shoalrt import BackendError
from shoalrt.backends.agreement import TOLERANCE, relative_error
from shoalrt.backends.tensorrt import compiler, plugins
from shoalrt.backends.tensorrt.flavours import RTX, TENSORRT
from shoalrt.backends.tensorrt.recipe import Recipe, recipe_for
from shoalrt.bundle import Bundle
from shoalrt.demo import demo_picture
from shoalrt.kernels import KERNELS
from shoalrt_export.checkpoint import Checkpoint
from shoalrt_export.export.stepping import run_definition, run_fused
from tests.backends.fakes import GPU, arities, like


@pytest.fixture
def creators(trt, cpu_kernels):
    return plugins.creators(trt, cpu_kernels)


def describe(trt, shape, dtype, layout="LINEAR"):
    tensor = trt.PluginTensorDesc()
    tensor.dims, tensor.format = trt.Dims(shape), getattr(trt.TensorFormat, layout)
    tensor.type = getattr(trt, np.dtype(dtype).name)
    return tensor


def dynamic(trt, tensors):
    wrapped = [trt.DynamicPluginTensorDesc() for _ in tensors]
    for wrapper, tensor in zip(wrapped, tensors, strict=True):
        wrapper.desc = tensor
    return wrapped


def create(trt, creator, attributes, dtype=np.int64):
    """As the parser does: with those of the node's attributes that the creator lists."""
    kind = getattr(trt.PluginFieldType, np.dtype(dtype).name.upper())
    values = {f.name: np.array([attributes[f.name]], dtype) for f in creator.field_names}
    fields = [trt.PluginField(name, value, kind) for name, value in values.items()]
    return trt.IPluginCreatorV3One.create_plugin(
        creator, "node", trt.PluginFieldCollection(fields), trt.TensorRTPhase.BUILD
    )


def output_shape(trt, plugin, shapes, monkeypatch):
    """In integers: only a builder can make the real `IExprBuilder` and its expressions."""
    operations = {trt.DimensionOperation.SUM: operator.add}
    builder = like(trt.IExprBuilder, constant=int, operation=lambda op, a, b: operations[op](a, b))
    assert "IDimensionExpr]" in trt.DimsExprs.__init__.__doc__  # it can be made from a list
    with monkeypatch.context() as patch:
        patch.setattr(trt, "DimsExprs", tuple)
        (shape,) = plugin.get_output_shapes(shapes, [], builder)
    return shape


def run_plugin(trt, creators, node, arrays, monkeypatch):
    """One node's life, from the parser, through the builder and an engine file, to a launch."""
    creator, attributes = creators[node.op_type], {a.name: a for a in node.attribute}
    assert attributes["plugin_namespace"].s.decode() == creator.plugin_namespace
    assert attributes["plugin_version"].s.decode() == creator.plugin_version
    parsed = create(trt, creator, {name: a.i for name, a in attributes.items()})
    built = trt.IPluginV3.get_capability_interface(parsed.clone(), trt.PluginCapabilityType.BUILD)

    inputs = [describe(trt, array.shape, array.dtype) for array in arrays]
    (dtype,) = built.get_output_data_types([tensor.type for tensor in inputs])
    shape = output_shape(trt, built, [array.shape for array in arrays], monkeypatch)
    output = np.full(shape, np.nan, trt.nptype(dtype))
    outputs = [describe(trt, shape, output.dtype)]
    tensors = dynamic(trt, inputs + outputs)
    for position in range(len(tensors)):
        assert built.supports_format_combination(position, tensors, len(inputs))
    built.configure_plugin(tensors[:-1], tensors[-1:])
    workspace = np.full(built.get_workspace_size(tensors[:-1], tensors[-1:]), 255, np.uint8)

    fields = built.get_fields_to_serialize()
    loaded = trt.IPluginCreatorV3One.create_plugin(creator, "", fields, trt.TensorRTPhase.RUNTIME)
    attached = loaded.attach_to_context(None)
    arrays = [array.copy() for array in arrays]  # contiguous and aligned, as TensorRT's are
    attached.on_shape_change(inputs, outputs)
    pointers = [array.ctypes.data for array in arrays]
    attached.enqueue(inputs, outputs, pointers, [output.ctypes.data], workspace.ctypes.data, 0)
    return output


@pytest.mark.parametrize("model", ["edge", "narrow_dmsnet", "narrow_hybrid"])
def test_the_graph_that_tensorrt_gets_matches_pytorch(trt, creators, model, request, monkeypatch):
    bundle = Bundle.open(model) if model == "edge" else request.getfixturevalue(model)
    graph, launched = bundle.graph("fp16", fused=True), set()

    def run_node(node, arrays):
        output = run_plugin(trt, creators, node, arrays, monkeypatch)
        # Node by node too, since the rest of a network can hide one node's mistake.
        defined = run_definition(node, arrays).astype(np.float32)
        assert relative_error({"": output.astype(np.float32)}, {"": defined}) < 3e-3, node.name
        launched.add(node.op_type)
        return output

    picture = demo_picture(bundle.manifest.width, bundle.manifest.height)
    found = run_fused(bundle.verified_path(graph), picture, run_node)
    with torch.no_grad():
        expected = Checkpoint.load(bundle.folder).network(torch.from_numpy(picture)[None])
    expected = {name: expected[name].numpy() for name in bundle.manifest.outputs}
    assert relative_error(found, expected) < TOLERANCE["fp16"]
    fused = {
        "edge": set(KERNELS) - {"AggregatedAttention"},
        "narrow_dmsnet": set(KERNELS),
        "narrow_hybrid": set(),
    }
    assert launched == set(graph.plugins) == fused[model]
    assert (graph == bundle.graph("fp16")) == (model == "narrow_hybrid")


def test_the_plugin_has_the_methods_of_the_real_interfaces(trt, creators):
    plugin = create(trt, creators["AxialPool"], {})
    ours, *interfaces = type(plugin).__bases__
    real = {
        name: method
        for interface in interfaces
        for name, method in vars(interface).items()
        if callable(method) and not name.startswith("_")
    }
    names = {name for name in vars(ours) if not name.startswith("_")}
    assert names == set(real) - {"destroy", "get_valid_tactics"}  # these two are optional
    for name in names:
        assert len(inspect.signature(getattr(plugin, name)).parameters) in arities(real[name]), name


def test_rtx_gets_the_portable_graph():
    pytest.importorskip("tensorrt_rtx")
    graph = recipe_for(Bundle.open("edge"), RTX, GPU).graph
    assert (graph.precision, graph.plugins) == ("fp16", ())


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_attributes_come_in_either_width(trt, creators, dtype):
    plugin = create(trt, creators["AgentAttention"], {"grid": 7}, dtype)
    assert [(f.name, f.data.tolist()) for f in plugin.get_fields_to_serialize()] == [("grid", [7])]


@pytest.mark.parametrize(
    ("types", "layout", "supported"),
    [
        ("float16 float32 float16", "LINEAR", True),
        ("float32 float32 float32", "LINEAR", True),
        ("float16 float16 float16", "LINEAR", False),
        ("float16 float32 float32", "LINEAR", False),
        ("int8 float32 int8", "LINEAR", False),
        ("float16 float32 float16", "HWC8", False),
    ],
)
def test_formats(trt, creators, types, layout, supported):
    plugin = create(trt, creators["GemsPool"], {})
    tensors = dynamic(trt, [describe(trt, (1,), dtype, layout) for dtype in types.split()])
    assert all(plugin.supports_format_combination(i, tensors, 2) for i in range(3)) == supported


def test_shapes_that_no_kernel_takes_stop_the_build(trt, creators):
    tensors = dynamic(trt, [describe(trt, (4, 4), "float16")] * 2)
    with pytest.raises(BackendError, match="AxialPool"):
        create(trt, creators["AxialPool"], {}).configure_plugin(tensors[:1], tensors[1:])


def test_the_registry_finds_each_plugin_as_the_parser_asks_for_it(trt, cpu_kernels, monkeypatch):
    monkeypatch.setattr(plugins, "gpu_kernels", lambda: cpu_kernels)
    registry, made = trt.get_plugin_registry(), plugins.register.__wrapped__(trt)
    try:
        found = {op_type: registry.get_creator(op_type, "1", "shoalrt") for op_type in KERNELS}
        assert {op_type: creator.name for op_type, creator in found.items()} == {
            op_type: op_type for op_type in KERNELS
        }
    finally:
        for creator in made.values():
            registry.deregister_creator(creator)


@pytest.mark.parametrize("inlined", [None, "AxialPool"])
def test_a_build_demands_its_plugin_layers(trt, creators, monkeypatch, inlined):
    """Against a fake parser and builder: this proves only our own calls."""
    edge, layers = Bundle.open("edge"), [trt.LayerType.CONVOLUTION]
    graph = edge.graph("fp16", fused=True)

    def parse(file):
        for op_type in set(graph.plugins) - {inlined}:
            create(trt, creators[op_type], {"grid": 3})
            layers.extend([trt.LayerType.PLUGIN_V3] * 2)
        network.num_layers = len(layers)
        return file == graph.file

    def create_network(flags):
        assert flags == 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        return network

    network = like(
        trt.INetworkDefinition, num_layers=0, get_layer=lambda i: like(trt.ILayer, type=layers[i])
    )
    builder = like(
        trt.Builder,
        create_network=create_network,
        create_builder_config=lambda: like(trt.IBuilderConfig),
        build_serialized_network=lambda network, config: memoryview(b"plan"),
    )
    parser = like(trt.OnnxParser, parse_from_file=parse)
    monkeypatch.setattr(trt, "Builder", lambda logger: builder)
    monkeypatch.setattr(trt, "OnnxParser", lambda network, logger: parser)
    monkeypatch.setattr(plugins, "register", lambda trt: creators)
    flavour = SimpleNamespace(name=TENSORRT.name, rtx=False, bindings=lambda: trt)
    recipe = Recipe(edge, graph, flavour, "sm89", "key")
    if inlined:
        with pytest.raises(BackendError, match="4 plugin layers, from GemsPool, AgentAttention"):
            compiler.compile_here(recipe)
    else:
        assert compiler.compile_here(recipe) == b"plan"
