"""DINOv2-small as a frozen encoder."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

WIDTH, PATCH, TRAINED_GRID = 384, 14, 37
STRIDE = 16
"""Input pixels to a token. Pictures are shrunk by 14/16, so that tokens line up with the maps."""
TAPS = (2, 5, 8, 11)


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
            block.attn.fused_attn = x.is_cuda  # half as fast in bfloat16 on a CPU
            x = block(x)
            if index in TAPS:
                taps.append(vit.norm(x[:, 1:]))
        return torch.cat(taps, -1).unflatten(1, (rows, columns)).permute(0, 3, 1, 2)
