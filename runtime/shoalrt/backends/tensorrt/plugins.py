"""The fused kernels as TensorRT plugins (IPluginV3): one class, for every type of node.

TensorRT ignores what these methods return in place of a status, so they fail by raising.
"""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from shoalrt.backends.tensorrt.flavours import failure
from shoalrt.errors import BackendError
from shoalrt.kernels import KERNELS, NAMESPACE, VERSION, Descriptor, DType, Kernels, find_library


class _Plugin:
    def __init__(
        self, trt: Any, kernels: Kernels, op_type: str, attributes: Mapping[str, int]
    ) -> None:
        for interface in type(self).__bases__[1:]:
            interface.__init__(self)  # type: ignore[misc]
        self.plugin_name, self.plugin_namespace, self.plugin_version = op_type, NAMESPACE, VERSION
        self.num_outputs = 1
        self._trt, self._kernels, self._op_type = trt, kernels, op_type
        self._attributes = dict(attributes)
        self._dtypes: dict[Any, DType] = {trt.float32: "float32", trt.float16: "float16"}
        self._fields = _Fields(trt, attributes)

    def get_capability_interface(self, capability: Any) -> "_Plugin":
        return self

    def clone(self) -> "_Plugin":
        return type(self)(self._trt, self._kernels, self._op_type, self._attributes)

    def attach_to_context(self, context: Any) -> "_Plugin":
        return self.clone()

    def get_fields_to_serialize(self) -> Any:
        return self._fields.collection

    def get_output_data_types(self, input_types: Sequence[Any]) -> list[Any]:
        return [input_types[0]]

    def get_output_shapes(self, inputs: Sequence[Any], shapes: Any, builder: Any) -> list[Any]:
        add = partial(builder.operation, self._trt.DimensionOperation.SUM)
        axes = KERNELS[self._op_type].output_shape(inputs, constant=builder.constant, add=add)
        return [self._trt.DimsExprs(list(axes))]

    def supports_format_combination(self, position: int, tensors: Sequence[Any], _: int) -> bool:
        kernel, tensor = KERNELS[self._op_type], tensors[position].desc
        always_float32 = (*kernel.inputs, "output")[position] in kernel.float32_inputs
        wanted = self._trt.float32 if always_float32 else tensors[0].desc.type
        linear = tensor.format == self._trt.TensorFormat.LINEAR
        return linear and tensor.type == wanted and wanted in self._dtypes

    def configure_plugin(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        # Unsupported shapes are refused here: an error in `get_workspace_size` is taken for 0.
        self.get_workspace_size(inputs, outputs)

    def get_workspace_size(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> int:
        tensors = [self._describe(tensor.desc) for tensor in inputs]
        return self._kernels.workspace_bytes(self._op_type, tensors, self._attributes)

    def set_tactic(self, tactic: int) -> None:
        """There is only one, but TensorRT requires the method."""

    def on_shape_change(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Nothing is kept between launches, but TensorRT requires the method."""

    def enqueue(
        self,
        input_descriptions: Sequence[Any],
        output_descriptions: Sequence[Any],
        inputs: Sequence[int],
        outputs: Sequence[int],
        workspace: int,
        stream: int,
    ) -> None:
        tensors = list(map(self._describe, input_descriptions, inputs))
        output = self._describe(output_descriptions[0], outputs[0])
        self._kernels.launch(self._op_type, tensors, output, self._attributes, workspace, stream)

    def _describe(self, tensor: Any, pointer: int = 0) -> Descriptor:
        return Descriptor(self._dtypes[tensor.type], tuple(tensor.dims), pointer)


class _Creator:
    def __init__(self, trt: Any, kernels: Kernels, op_type: str) -> None:
        trt.IPluginCreatorV3One.__init__(self)
        self.name, self.plugin_namespace, self.plugin_version = op_type, NAMESPACE, VERSION
        self._fields = _Fields(trt, dict.fromkeys(KERNELS[op_type].attributes, 0))
        self.field_names = self._fields.collection
        self._make = partial(_classes(trt)[0], trt, kernels, op_type)
        self.used = False

    def create_plugin(self, name: str, fields: Any, phase: Any) -> _Plugin:
        """From a node's attributes while an engine is built, and from the engine when it loads."""
        self.used = True
        return self._make({field.name: int(field.data[0]) for field in fields})


class _Fields:
    """Integers as TensorRT's fields, which only point at their values: keep this alive."""

    def __init__(self, trt: Any, values: Mapping[str, int]) -> None:
        self._arrays = {name: np.array([value], np.int32) for name, value in values.items()}
        self._fields = [
            trt.PluginField(name, array, trt.PluginFieldType.INT32)
            for name, array in self._arrays.items()
        ]
        self.collection = trt.PluginFieldCollection(self._fields)


@cache
def _classes(trt: Any) -> tuple[type, type]:
    """The plugin's and the creator's, whose bases exist only once the bindings are imported."""
    bases = trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime
    return (
        type("Plugin", (_Plugin, *bases), {}),
        type("Creator", (_Creator, trt.IPluginCreatorV3One), {}),
    )


def creators(trt: Any, kernels: Kernels) -> dict[str, Any]:
    """A plugin creator for each type of node."""
    return {op_type: _classes(trt)[1](trt, kernels, op_type) for op_type in KERNELS}


def gpu_kernels() -> Kernels:
    kernels = Kernels(find_library())
    if not kernels.runs_on_gpu:
        raise BackendError(f"{kernels.path} is the CPU build of the kernels, which is for tests.")
    return kernels


@cache
def register(trt: Any) -> dict[str, Any]:
    """Once in a process; the cache also keeps the creators alive.

    Never with TensorRT for RTX, whose parser aborts on a node that matches a plugin.
    """
    registry, made = trt.get_plugin_registry(), creators(trt, gpu_kernels())
    for op_type, creator in made.items():
        if not registry.register_creator(creator, NAMESPACE):
            raise failure(trt, f"register the {op_type} plugin")
    return made
