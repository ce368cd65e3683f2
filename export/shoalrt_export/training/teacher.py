"""What a teacher makes of the training examples."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from shoalrt.cli.progress import progress_bar
from shoalrt_export.checkpoint import Checkpoint
from shoalrt_export.data.sample import Sample
from shoalrt_export.networks.base import (
    DENSITY_STRIDE,
    MASK_STRIDE,
    NetworkConfig,
    with_background,
)
from shoalrt_export.training.batches import Batch, Lesson

FEATURE_STRIDE = 16
MAPS = "mask", "density", "features"


class LiveTeacher:
    """Looks at each example as the student sees it, enlarged as its own input is."""

    def __init__(
        self, model: Checkpoint, student: NetworkConfig, device: torch.device, *, mixed: bool
    ) -> None:
        self._look, own = _looker(model, device, mixed), model.network.config
        self._zoom = np.array([own.height / student.height, own.width / student.width])
        self._step = own.size_step

    def lesson(self, batch: Batch) -> Lesson:
        size = np.array(batch.mask.shape[1:])
        seen = np.ceil((size * self._zoom).round() / self._step).astype(int) * self._step
        image = F.interpolate(batch.image.movedim(3, 1).float(), seen.tolist(), mode="bilinear")
        maps = self._look(image.movedim(1, 3))

        def fitted(found: Tensor, stride: int) -> Tensor:
            cells, summed = (size // stride).tolist(), stride == DENSITY_STRIDE
            return F.interpolate(found.float(), cells, mode="bilinear", antialias=summed)

        mask, density, features = (maps.get(name) for name in MAPS)
        return Lesson(
            torch.arange(len(image), device=image.device),
            None if mask is None else fitted(with_background(mask).softmax(1), MASK_STRIDE),
            None if density is None else fitted(density, DENSITY_STRIDE) * (seen / size).prod(),
            None if features is None else fitted(features, FEATURE_STRIDE),
        )


class Teacher:
    """Looks at each picture once, and cuts its maps to fit every crop of it.

    It keeps them in `folder`, so that memory stays small and a resumed run has them.
    """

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

        mask, density, features = (maps.get(name) for name in MAPS)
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


def _looker(
    model: Checkpoint, device: torch.device, mixed: bool
) -> Callable[[Tensor], dict[str, Tensor]]:
    """From a batch of pictures to those of `MAPS` that the model has."""
    network = model.network.eval()
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if mixed:
        network.lower_frozen_precision()

    @torch.no_grad()
    def look(image: Tensor) -> dict[str, Tensor]:
        with torch.autocast(device.type, torch.bfloat16, mixed):
            outputs, inner = network.decode(image.to(device))
        maps: dict[str, Tensor] = {name: outputs[name] for name in model.outputs}
        return maps | ({"features": inner[0]} if inner else {})

    return look


def _study(
    model: Checkpoint, samples: Sequence[Sample], folder: Path, device: torch.device, mixed: bool
) -> None:
    look, config = _looker(model, device, mixed), model.network.config
    stored: dict[str, np.memmap] = {}
    with progress_bar("teacher", total=len(samples), unit="image") as bar:
        for place, sample in enumerate(samples):
            picture = sample.load().resized(config.width, config.height).image
            for name, found in look(torch.from_numpy(picture)[None]).items():
                if name not in stored:
                    shape = len(samples), *found.shape[1:]
                    path = folder / f"{name}.npy"
                    stored[name] = np.lib.format.open_memmap(path, "w+", np.float16, shape)
                stored[name][place] = found[0].half().cpu().numpy()
            bar.update()
    for array in stored.values():
        array.flush()
