"""Checkpoints: a network's tensors and its description in one safetensors file, with no pickles."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from torch import Tensor

from shoalrt.arrays import Image
from shoalrt.backends.session import Outputs
from shoalrt.bundle import Bundle, Output, Training, decoder_named, shipped_decoders, shipped_models
from shoalrt.errors import BundleError
from shoalrt.files import write_atomically
from shoalrt.validation import first_problem
from shoalrt_export.networks import ARCHITECTURES, Network, build

FORMAT = 1
METADATA_KEY = "shoalrt"
MODEL_FILE = "model.safetensors"
"""In a training run's folder."""
EXTRA = "extra/"
"""The prefix of tensors that are not the network's, such as an optimiser's state."""


class _Description(BaseModel):
    format: int
    architecture: str
    config: dict[str, Any]
    outputs: tuple[Output, ...]
    training: Training | None
    licences: dict[str, str] = {}


@dataclass
class Checkpoint:
    network: Network
    outputs: tuple[Output, ...]
    """The heads that can be used: those that had labels, or all of an untrained network's."""
    training: Training | None
    """None if it is untrained."""
    licences: dict[str, str] = field(default_factory=dict)
    """Credit and licence, by data set. Models trained from this one inherit them."""

    @torch.no_grad()
    def predict(self, picture: Image) -> Outputs:
        """What an exported graph should give for a picture of the network's input size."""
        found = self.network.eval()(torch.from_numpy(picture)[None])
        return {name: found[name].numpy() for name in self.outputs}

    def save(self, path: Path, tensors: Mapping[str, Tensor] | None = None) -> None:
        """Write the network's learnt tensors, or `tensors` in their place."""
        description = _Description(
            format=FORMAT,
            architecture=self.network.architecture,
            config=asdict(self.network.config),
            outputs=self.outputs,
            training=self.training,
            licences=self.licences,
        )
        tensors = self.network.learnt_state() if tensors is None else tensors
        packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        metadata = {METADATA_KEY: description.model_dump_json()}
        write_atomically(path, safetensors.torch.save(packed, metadata))

    @classmethod
    def load(cls, model: str | Path, backbone: Path | None = None) -> "Checkpoint":
        """Read a shipped model's name, a checkpoint file, a training run's folder or a bundle.

        A frozen encoder that the file leaves out comes from `backbone`, or from the model hub.
        """
        checkpoint, whole = cls._read(model)
        if not whole:
            checkpoint.network.load_pretrained(backbone)
        return checkpoint

    @classmethod
    def load_learnt(cls, model: str | Path) -> "Checkpoint":
        """The same, but such an encoder is left untrained."""
        return cls._read(model)[0]

    @classmethod
    def _read(cls, model: str | Path) -> tuple["Checkpoint", bool]:
        path = Path(model) / MODEL_FILE if Path(model, MODEL_FILE).is_file() else Path(model)
        if model in (*shipped_models(), *shipped_decoders()) and path.is_file():
            raise BundleError(
                f"{model}: is both a shipped model and your own. For yours, give ./{path}."
            )
        if decoder := decoder_named(model):
            path = decoder
        elif not path.is_file():
            bundle = Bundle.open(model)
            path = bundle.verified_path(bundle.manifest.weights)
        description, tensors = _read_file(path)
        if description.format > FORMAT or description.architecture not in ARCHITECTURES:
            raise BundleError(f"{path}: written by a newer shoalrt. Upgrade shoalrt.")
        config = {k: tuple(v) if isinstance(v, list) else v for k, v in description.config.items()}
        try:
            network = build(description.architecture, **config)
            network.load_learnt_state(tensors)
        except (TypeError, ValueError, RuntimeError) as error:
            raise BundleError(f"{path}: its tensors do not fit the network it names.") from error
        found = cls(network.eval(), description.outputs, description.training, description.licences)
        return found, len(tensors) == len(network.state_dict())


def _read_file(path: Path) -> tuple[_Description, dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            description = _Description.model_validate_json((file.metadata() or {})[METADATA_KEY])
            names = [name for name in file.offset_keys() if not name.startswith(EXTRA)]
            return description, {name: file.get_tensor(name) for name in names}
    except (SafetensorError, KeyError) as error:
        raise BundleError(f"{path}: not a checkpoint written by `shoalrt train`.") from error
    except ValidationError as error:
        raise BundleError(f"{path}: {first_problem(error)}.") from error
