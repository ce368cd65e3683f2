"""The networks. Importing them needs only PyTorch; building ours also needs timm."""

from typing import Any

from shoalrt_export.networks.base import Network, NetworkConfig
from shoalrt_export.networks.dmsnet import DMSNet, DMSNetConfig
from shoalrt_export.networks.edge import Edge, EdgeConfig
from shoalrt_export.networks.hybrid import Hybrid, HybridConfig
from shoalrt_export.networks.precise import Precise, PreciseConfig

ARCHITECTURES: dict[str, tuple[type[Network], type[NetworkConfig]]] = {
    "edge": (Edge, EdgeConfig),
    "precise": (Precise, PreciseConfig),
    "dmsnet": (DMSNet, DMSNetConfig),
    "hybrid": (Hybrid, HybridConfig),
}


def build(architecture: str, **settings: Any) -> Network:
    """A network with random weights. `settings` are fields of its configuration."""
    network, config = ARCHITECTURES[architecture]
    return network(config(**settings))
