"""DINOv2-small as a frozen encoder, and where its published weights come from."""

import re
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shoalrt.bundle import sha256
from shoalrt.errors import InputError, ShoalError

REPOSITORY = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
FILE = "model.safetensors"
SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
"""A decoder fits only the weights that it was trained on."""

WIDTH, PATCH, TRAINED_GRID = 384, 14, 37
STRIDE = 16
"""Input pixels to a token. Pictures are shrunk by 14/16, so that tokens line up with the maps."""
TAPS = (2, 5, 8, 11)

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
"""From the published names to timm's."""


class Dinov2(nn.Module):
    """[B, 3, H, W] to the tokens of four layers, as one [B, 1536, H/16, W/16] map."""

    def __init__(self) -> None:
        import timm  # the papers' networks do without it

        super().__init__()
        vit: Any = timm.create_model(
            "vit_small_patch14_dinov2", dynamic_img_size=True, weight_init="skip"
        )
        for skipped in (vit.cls_token, vit.pos_embed):
            nn.init.zeros_(skipped)
        for block in vit.blocks:
            block.attn.fused_attn = False  # twice as fast in bfloat16 on a CPU
        self.vit: Any = vit.requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        vit, (rows, columns) = self.vit, (side // STRIDE for side in x.shape[2:])
        x = F.interpolate(x, (rows * PATCH, columns * PATCH), mode="bilinear")
        x = x.to(vit.pos_embed.dtype)
        # timm's own resampling of the positions is antialiased, which TensorRT cannot build.
        places = vit.pos_embed[:, 1:].mT.unflatten(2, (TRAINED_GRID, TRAINED_GRID))
        places = F.interpolate(places, (rows, columns), mode="bicubic")
        patches = (vit.patch_embed.proj(x) + places).flatten(2).mT
        x = torch.cat([(vit.cls_token + vit.pos_embed[:, :1]).expand(len(x), -1, -1), patches], 1)
        taps = []
        for index, block in enumerate(vit.blocks):
            x = block(x)
            if index in TAPS:
                taps.append(vit.norm(x[:, 1:]))
        return torch.cat(taps, -1).unflatten(1, (rows, columns)).permute(0, 3, 1, 2)

    def load_published(self, folder: Path | None) -> None:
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
        self.vit.load_state_dict(tensors)


def download() -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(REPOSITORY, FILE, revision=REVISION))
    except Exception as error:  # its HTTP library's errors are no OSError
        raise ShoalError(
            f"{REPOSITORY} could not be downloaded from huggingface.co. Offline, copy its {FILE} "
            "into a folder, and give that folder as --backbone."
        ) from error
