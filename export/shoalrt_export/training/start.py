"""The weights that a training run starts from."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from shoalrt.errors import ShoalError
from shoalrt_export.checkpoint import Checkpoint
from shoalrt_export.networks import ARCHITECTURES, NetworkConfig
from shoalrt_export.networks.transnext_checkpoint import load_transnext

Say = Callable[[str], None]


def untrained(architecture: str, config: NetworkConfig) -> Checkpoint:
    network = ARCHITECTURES[architecture][0](config)
    return Checkpoint(network, network.outputs, None)


def pretrained(
    architecture: str, config: NetworkConfig, encoder: Path | None, backbone: Path | None, say: Say
) -> Checkpoint:
    """An untrained network, on a published encoder if it has one or `encoder` names one."""
    start = untrained(architecture, config)
    if encoder:
        say(str(load_transnext(start.network, encoder)))
    try:
        start.network.load_pretrained(backbone)
    except ShoalError:
        raise
    except Exception as error:  # the hub's HTTP library's errors are no OSError
        raise ShoalError(
            "The pretrained backbone could not be downloaded from huggingface.co. "
            f"Offline, start from the shipped weights with --from {architecture}."
        ) from error
    return start


def adapted(model: Checkpoint, config: NetworkConfig, say: Say) -> Checkpoint:
    """A model's weights in a network of `config`. Those that no longer fit start afresh."""
    network = untrained(model.network.architecture, config).network
    wanted, offered = network.state_dict(), model.network.state_dict()
    fitting = {k: v for k, v in offered.items() if k in wanted and wanted[k].shape == v.shape}
    if afresh := network.load_state_dict(fitting, strict=False).missing_keys:
        say(f"{len(afresh)} of {len(wanted)} tensors start afresh, such as {afresh[0]}.")
    # A head's layers are named after its output. One that starts afresh is no longer trained.
    kept = tuple(o for o in model.outputs if not any(name.startswith(o) for name in afresh))
    return replace(model, network=network, outputs=kept)
