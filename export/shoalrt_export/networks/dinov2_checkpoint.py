"""DINOv2-small's published weights, from the model hub or a folder."""

import re
from pathlib import Path

import safetensors.torch
import torch

from shoalrt.bundle import sha256
from shoalrt.errors import InputError, ShoalError
from shoalrt_export.networks.dinov2 import Dinov2

REPOSITORY = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
FILE = "model.safetensors"
SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
"""A decoder fits only the weights that it was trained on."""

RENAMED = {
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"embeddings\.": "",
    r"encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention": "attn",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"layernorm": "norm",
}
"""From Transformers' names to timm's. timm itself converts only those of Meta's own release."""


def load_published(encoder: Dinov2, folder: Path | None) -> None:
    """Take the weights from a copy of the hub's repository, or else from the hub."""
    path = folder / FILE if folder else download()
    if not path.is_file() or sha256(path) != SHA256:
        raise InputError(f"{path}: missing, damaged or not the {FILE} of {REPOSITORY}.")
    tensors = {}
    for name, tensor in safetensors.torch.load_file(path).items():
        for theirs, ours in RENAMED.items():
            name = re.sub(theirs, ours, name)
        tensors[name] = tensor
    del tensors["mask_token"]
    for name in [name for name in tensors if ".query." in name]:
        parts = [tensors.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        tensors[name.replace("query", "qkv")] = torch.cat(parts)
    encoder.vit.load_state_dict(tensors)


def download() -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(REPOSITORY, FILE, revision=REVISION))
    except Exception as error:  # its HTTP library's errors are no OSError
        raise ShoalError(
            f"{REPOSITORY} could not be downloaded from huggingface.co. Offline, copy its {FILE} "
            "into a folder, and give that folder as --backbone."
        ) from error
