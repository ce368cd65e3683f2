"""The bundle's one weights file, which is both a checkpoint and every graph's external data.

A safetensors file is a header and then raw tensors, and ONNX can point at raw bytes in any file.
So three graphs and the trainer share one copy, with the large tensors in FP16.
"""

import json
from pathlib import Path

import onnx_ir as ir
from torch import Tensor

from shoalrt_export.networks import Network

WEIGHTS_FILE = "weights.safetensors"
HEADER_LENGTH_BYTES = 8
SHARED_FROM = 256
"""Elements. Smaller tensors stay in FP32, and each graph holds its own copy."""


def stored_tensors(network: Network) -> dict[str, Tensor]:
    return {
        name: tensor.half() if tensor.ndim > 1 and tensor.numel() >= SHARED_FROM else tensor
        for name, tensor in network.state_dict().items()
    }


def external_tensors(path: Path) -> dict[str, ir.ExternalTensor]:
    """References to the file's FP16 tensors, for graphs in the same folder."""
    # safetensors does not tell where a tensor lies, so the header is read here.
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(HEADER_LENGTH_BYTES), "little")))
        data_start = file.tell()
    tensors = {}
    for name, entry in header.items():
        if entry.get("dtype") == "F16":
            start, end = entry["data_offsets"]
            tensors[name] = ir.ExternalTensor(
                path.name,
                data_start + start,
                end - start,
                ir.DataType.FLOAT16,
                shape=ir.Shape(entry["shape"]),
                name=name,
                base_dir=path.parent,
            )
    return tensors
