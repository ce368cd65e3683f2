"""Starts DMSNet's encoder from a checkpoint published by TransNeXt's author."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from shoalrt.errors import InputError
from shoalrt_export.networks.base import Network
from shoalrt_export.networks.token_mixers import AggregatedAttention
from shoalrt_export.networks.transnext import TransNeXt

WRAPPERS = ("state_dict", "model")
"""Keys under which training frameworks keep the weights."""
PREFIXES = ("module.", "backbone.")

Destination = tuple[str, list[Tensor], tuple[int, ...]]
"""A name in the file, the parameters that its values fill in order, and its shape there."""


@dataclass(frozen=True)
class LoadReport:
    loaded: tuple[str, ...]
    """The network's parameters that came from the file."""
    unused: tuple[str, ...]
    """The file's tensors that have no place in the network, such as ImageNet's classifier."""
    random: tuple[str, ...]
    """The network's parameters that keep their starting values."""

    def __str__(self) -> str:
        in_encoder = sum(name.startswith("encoder.") for name in self.random)
        return (
            f"Loaded {len(self.loaded)} tensors into the encoder. "
            f"{len(self.unused)} in the file were unused. "
            f"{in_encoder} in the encoder and {len(self.random) - in_encoder} after it "
            "keep their starting values."
        )


def load_transnext(network: Network, path: str | Path) -> LoadReport:
    """Fill a `dmsnet` encoder from a `.pth` or `.safetensors` file, running none of its code.

    The file must have every tensor that TransNeXt has at the encoder's size. If it does not,
    this raises `InputError` and leaves the network as it was.
    """
    encoder = getattr(network, "encoder", None)
    if not isinstance(encoder, TransNeXt):
        raise InputError(f"{path}: TransNeXt's weights fit dmsnet, not {network.architecture}.")
    tensors = _read(Path(path))
    destinations = list(_destinations(encoder))
    for key, _, shape in destinations:
        _check(path, key, tensors.get(key), shape)
    filled = set()
    with torch.no_grad():
        for key, parameters, _ in destinations:
            parts = tensors.pop(key).flatten().split([p.numel() for p in parameters])
            for parameter, part in zip(parameters, parts, strict=True):
                parameter.copy_(part.view(parameter.shape))
                filled.add(parameter)
    names = {parameter: name for name, parameter in network.named_parameters()}
    return LoadReport(
        loaded=tuple(name for parameter, name in names.items() if parameter in filled),
        unused=tuple(tensors),
        random=tuple(name for parameter, name in names.items() if parameter not in filled),
    )


def _read(path: Path) -> dict[str, Tensor]:
    content: object
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"  # a length, then a JSON header
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    try:
        if is_safetensors:
            content = safetensors.torch.load_file(path)
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise almost anything
        raise InputError(
            f"{path}: damaged, or holds more than tensors. "
            "Give a .pth or .safetensors file of TransNeXt's weights alone."
        ) from error
    for wrapper in WRAPPERS:
        if isinstance(content, Mapping) and wrapper in content:
            content = content[wrapper]
    if not isinstance(content, Mapping):
        raise InputError(f"{path}: holds a {type(content).__name__}, not named tensors.")
    tensors = {str(key): value for key, value in content.items() if isinstance(value, Tensor)}
    for prefix in PREFIXES:
        tensors = {key.removeprefix(prefix): value for key, value in tensors.items()}
    return tensors


def _check(path: str | Path, key: str, tensor: Tensor | None, shape: tuple[int, ...]) -> None:
    advice = "Give the TransNeXt checkpoint of the encoder's size (Tiny by default)."
    if tensor is None:
        raise InputError(f"{path}: has no tensor {key}. {advice}")
    if tensor.shape != shape:
        raise InputError(f"{path}: {key} is {list(tensor.shape)}, not {list(shape)}. {advice}")
    if not tensor.isfinite().all():
        raise InputError(f"{path}: {key} has values that are not finite. Download it again.")


def _destinations(encoder: TransNeXt) -> Iterator[Destination]:
    for number, stage in enumerate(encoder.stages, 1):
        yield from _layers(stage, f"patch_embed{number}.proj", "patches")
        yield from _layers(stage, f"patch_embed{number}.norm", "patch_norm")
        for index, block in enumerate(stage.get_submodule("blocks").children()):
            for key, parameters, shape in _block(block):
                yield f"block{number}.{index}.{key}", parameters, shape
        yield from _layers(stage, f"norm{number}", "norm")


def _block(block: nn.Module) -> Iterator[Destination]:
    def per_head(key: str, name: str, *ones: int) -> Destination:
        """Theirs has `ones` after the heads, to broadcast over the queries."""
        parameter = block.get_parameter(f"attention.{name}")
        return f"attn.{key}", [parameter], (len(parameter), *ones, *parameter.shape[1:])

    yield from _layers(block, "norm1", "attention_norm")
    yield per_head("temperature", "raw_temperature", 1, 1)
    yield per_head("query_embedding", "query_embedding", 1)
    if isinstance(block.attention, AggregatedAttention):
        yield per_head("relative_pos_bias_local", "window_bias")
        yield per_head("learnable_tokens", "window_tokens")
        yield per_head("learnable_bias", "window_token_bias", 1)
        yield from _layers(block, "attn.q", "attention.query")
        yield from _layers(block, "attn.kv", "attention.key_value")
        yield from _layers(block, "attn.norm", "attention.pooled_norm")
        (key, weights, shape), bias = _layers(block, "attn.sr", "attention.before_pool")
        yield from ((key, weights, (*shape, 1, 1)), bias)  # theirs is a 1x1 convolution
    else:
        yield from _layers(block, "attn.qkv", "attention.query", "attention.key_value")
    yield from _layers(block, "attn.proj", "attention.project")
    yield from _layers(block, "attn.cpb_fc1", "attention.position_bias.0")
    yield from _layers(block, "attn.cpb_fc2", "attention.position_bias.2")
    yield from _layers(block, "norm2", "mixer_norm")
    (key, weights, shape), bias = _layers(block, "mlp.fc1", "mixer.signal", "mixer.gate")
    yield from ((key, weights, shape[:2]), bias)  # half of ours is a 1x1 convolution
    yield from _layers(block, "mlp.dwconv.dwconv", "mixer.depthwise")
    yield from _layers(block, "mlp.fc2", "mixer.project")


def _layers(owner: nn.Module, theirs: str, *ours: str) -> Iterator[Destination]:
    """The weight and the bias of one layer of theirs, whose outputs `ours` share out."""
    for kind in ("weight", "bias"):
        parts: list[Tensor] = [owner.get_parameter(f"{name}.{kind}") for name in ours]
        yield f"{theirs}.{kind}", parts, (sum(map(len, parts)), *parts[0].shape[1:])
