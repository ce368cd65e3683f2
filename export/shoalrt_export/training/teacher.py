"""What a teacher makes of each training picture: worked out once, then cut to fit every crop."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from shoalrt.cli.progress import progress_bar
from shoalrt.resize import resize
from shoalrt_export.checkpoint import Checkpoint
from shoalrt_export.data.sample import Sample
from shoalrt_export.networks.base import DENSITY_STRIDE, MASK_STRIDE, with_background
from shoalrt_export.training.batches import Batch

FEATURE_STRIDE = 16


class Lesson(NamedTuple):
    """A teacher's maps for the examples of a batch that show a real picture, each if it has one."""

    rows: Tensor
    """[N] those examples."""
    mask: Tensor | None
    """[N, classes, H/4, W/4] probabilities, which are all 0 beyond the picture's edge."""
    density: Tensor | None
    features: Tensor | None
    """[N, channels, H/16, W/16], 0 beyond the edge."""


class Teacher:
    """Keeps its maps in `folder`, so that memory stays small and a resumed run has them."""

    def __init__(
        self,
        model: Checkpoint,
        samples: Sequence[Sample],
        folder: Path,
        device: torch.device,
        *,
        mixed: bool,
    ) -> None:
        places = {sample: place for place, sample in enumerate(dict.fromkeys(samples))}
        self._places = np.array([places[sample] for sample in samples])
        if not folder.exists():
            shutil.rmtree(draft := folder.with_suffix(".part"), ignore_errors=True)
            draft.mkdir(parents=True)
            _study(model, list(places), draft, device, mixed)
            draft.rename(folder)
        self._maps = {path.stem: np.load(path, mmap_mode="r") for path in folder.glob("*.npy")}

    def lesson(self, batch: Batch) -> Lesson | None:
        rows = (batch.sample >= 0).nonzero()[:, 0]
        if not len(rows):
            return None
        places, placed = self._places[batch.sample[rows].cpu().numpy()], batch.placed[rows]
        maps = {
            name: torch.from_numpy(stored[places]).to(placed.device, torch.float32)
            for name, stored in self._maps.items()
        }

        def cut(whole: Tensor, stride: int) -> Tensor:
            size = [len(rows), 1, *(side // stride for side in batch.mask.shape[1:])]
            grid = F.affine_grid(placed, size, align_corners=False)
            inside = (grid.abs() <= 1).all(-1)[:, None]
            return inside * F.grid_sample(whole, grid, padding_mode="border", align_corners=False)

        mask, density, features = (maps.get(name) for name in ("mask", "density", "features"))
        if mask is not None:
            mask = cut(with_background(mask).softmax(1), MASK_STRIDE)
        if density is not None:
            # Sampled finely and scaled by the cells' area, so that each fish still sums to one.
            fine = F.avg_pool2d(cut(density, DENSITY_STRIDE // 2), 2)
            area = placed[..., :2].det().abs() * density[0].numel() / fine[0].numel()
            density = fine * area[:, None, None, None]
        return Lesson(
            rows, mask, density, None if features is None else cut(features, FEATURE_STRIDE)
        )


@torch.no_grad()
def _study(
    model: Checkpoint, samples: Sequence[Sample], folder: Path, device: torch.device, mixed: bool
) -> None:
    network, config = model.network.eval(), model.network.config
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if mixed:
        network.lower_frozen_precision()
    stored: dict[str, np.memmap] = {}
    with progress_bar("teacher", total=len(samples), unit="image") as bar:
        for place, sample in enumerate(samples):
            picture = resize(sample.load().image, config.width, config.height)
            with torch.autocast(device.type, torch.bfloat16, mixed):
                outputs, inner = network.decode(torch.from_numpy(picture)[None].to(device))
            maps = {name: outputs[name] for name in model.outputs}
            for name, found in (maps | ({"features": inner[0]} if inner else {})).items():
                if name not in stored:
                    shape = len(samples), *found.shape[1:]
                    path = folder / f"{name}.npy"
                    stored[name] = np.lib.format.open_memmap(path, "w+", np.float16, shape)
                stored[name][place] = found[0].half().cpu().numpy()
            bar.update()
    for array in stored.values():
        array.flush()
