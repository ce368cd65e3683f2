"""The training loop: budgeted in epochs or minutes, stopped early, and resumable."""

import hashlib
import math
import os
import shutil
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from shoalrt.bundle import Output, Training
from shoalrt.errors import InputError, ShoalError
from shoalrt_export.checkpoint import EXTRA, MODEL_FILE, Checkpoint
from shoalrt_export.data.sample import Sample
from shoalrt_export.networks import Network
from shoalrt_export.networks.base import DensityOutput
from shoalrt_export.training.batches import Batch, Span, collate
from shoalrt_export.training.echoes import echoed
from shoalrt_export.training.folding import freeze_batch_norm
from shoalrt_export.training.hints import Hints
from shoalrt_export.training.loading import loaded
from shoalrt_export.training.losses import batch_loss
from shoalrt_export.training.optimiser import DIVERGED, Optimiser
from shoalrt_export.training.recipe import Recipe
from shoalrt_export.training.teacher import LiveTeacher, Teacher

RESUME_FILE = "resume.safetensors"
LESSONS = "lessons"
HINT_WEIGHT = 1.5
SAVE_EVERY_S = 60
MAY_CHANGE_ON_RESUME = {"epochs", "minutes", "patience", "mixed_precision"}


@dataclass
class Progress:
    examples: int = 0
    steps: int = 0
    seconds: float = 0.0
    share: float = 0.0
    """How much of the budget is spent, from 0 to 1."""
    loss: float = math.nan
    """A running mean of the training loss."""
    validation_loss: float = math.nan
    best_loss: float = math.inf
    stale_epochs: int = 0


class Trainer:
    """Trains `start` into `folder`, or goes on with the run that the folder holds.

    `MODEL_FILE` keeps the weights with the lowest validation loss, or with no validation samples
    the latest ones.
    """

    def __init__(
        self,
        start: Checkpoint,
        samples: Sequence[Sample],
        validation: Sequence[Sample],
        recipe: Recipe,
        folder: Path,
        device: torch.device,
        teacher: Checkpoint | None = None,
    ) -> None:
        self._samples, self._recipe = samples, recipe
        # With no label for any head, as a teacher allows, every validation loss would be 0.
        self._validation = validation if _labelled(validation) & {*start.network.outputs} else []
        self._repeats = 1 + recipe.echoes
        self._epoch = len(samples) * self._repeats
        """Examples, echoes included."""
        self._folder, self._device = folder, device
        self._freeze_at = 0 if recipe.freeze_norm else recipe.cropped or math.inf
        self._size = start.network.config.width, start.network.config.height
        self._mixed = recipe.mixed_precision and _has_fast_bfloat16(device)
        self._network = _prepare(start, recipe, device)
        self._optimiser = Optimiser(self._network, recipe)
        if self._mixed:
            self._network.lower_frozen_precision()
        self._training = Training(
            data=Counter(sample.source for sample in dict.fromkeys(samples)),
            recipe=recipe.model_dump(mode="json"),
            started_from=start.training,
            taught_by=teacher.training if teacher else None,
        )
        licences = (teacher.licences if teacher else {}) | start.licences
        self._result = Checkpoint(
            self._optimiser.averaged, _taught(start, samples, teacher), self._training, licences
        )
        self._labels = _fingerprint([*samples, *validation])
        self.progress = Progress()
        if (folder / RESUME_FILE).exists():
            self._resume(folder / RESUME_FILE)
        elif (folder / MODEL_FILE).exists():
            raise InputError(f"{folder}: already holds a trained model. Choose another folder.")
        elif teacher:
            self._save(model=False)  # which ties the teacher's maps in this folder to this run
        self._teacher: Teacher | LiveTeacher | None = None
        self._hints = Hints()
        if teacher and recipe.live_teacher:
            self._teacher = LiveTeacher(teacher, start.network.config, device, mixed=self._mixed)
        elif teacher and not self.finished():
            self._teacher = Teacher(teacher, samples, folder / LESSONS, device, mixed=self._mixed)

    def run(self) -> Generator[Progress, None, None]:
        """Train until the budget or the patience is spent, yielding after each step.

        Closing the iterator saves the run.
        """
        progress, recipe = self.progress, self._recipe
        if self.finished():
            return
        fresh = loaded(self._samples, self._network.config, recipe, self._spans(), self._device)
        stream: Iterable[Batch] = map(self._studied, fresh)
        if recipe.echoes:
            stream = echoed(stream, recipe.echoes, recipe.seed)
        saved_at = ticked_at = time.monotonic()
        for batch in stream:
            epoch = progress.examples // self._epoch
            self._step(batch)
            now = time.monotonic()
            progress.seconds += now - ticked_at
            ticked_at = now
            finished = self.finished()
            if self._validation and (finished or progress.examples // self._epoch > epoch):
                self._validate()
                finished = self.finished()
            if finished or now - saved_at > SAVE_EVERY_S:
                self._save()
                saved_at = now
            try:
                yield progress
            except GeneratorExit:
                self._save()
                raise
            if finished:
                self._teacher = None  # Windows cannot delete a mapped file
                shutil.rmtree(self._folder / LESSONS, ignore_errors=True)
                return

    def finished(self) -> bool:
        progress, recipe = self.progress, self._recipe
        by_epochs = progress.examples / ((recipe.epochs or math.inf) * self._epoch)
        progress.share = min(
            1, max(by_epochs, progress.seconds / 60 / (recipe.minutes or math.inf))
        )
        return progress.share == 1 or progress.stale_epochs >= (recipe.patience or math.inf)

    def _spans(self) -> Iterator[Span]:
        """Half-size crops first. Then whole frames, as PCSA and ACAF pool over those in use."""
        recipe, step = self._recipe, self._network.config.size_step
        width, height = (math.ceil(side / 2 / step) * step for side in self._size)
        place = self.progress.examples // self._repeats
        while True:
            count, size = recipe.batch, self._size
            if self.progress.share < recipe.cropped:
                size = width, height
            elif recipe.cropped:
                count = math.ceil(count / 4)
            yield Span(range(place, place + count), size)
            place += count

    def _studied(self, batch: Batch) -> Batch:
        """With what the networks that do not learn make of it."""
        return batch._replace(
            encoded=self._network.encode(batch.image) if self._network.frozen_encoder else None,
            lesson=self._teacher.lesson(batch) if self._teacher else None,
        )

    def _loss(self, network: Network, batch: Batch) -> Tensor:
        with torch.autocast(self._device.type, torch.bfloat16, self._mixed):
            outputs, maps = network.decode(batch.image, batch.encoded)
        loss, lesson = batch_loss(outputs, batch, self._recipe), batch.lesson
        if lesson and lesson.features is not None and maps:
            taught = [inner[lesson.rows] for inner in maps]
            loss = loss + HINT_WEIGHT * self._hints.loss(taught, lesson.features)
        return loss

    def _step(self, batch: Batch) -> None:
        if self.progress.share >= self._freeze_at:  # a few whole frames give poor statistics
            freeze_batch_norm(self._network)
            self._freeze_at = math.inf
        self._optimiser.begin(self.progress.share, self.progress.steps)
        progress, loss = self.progress, self._loss(self._network, batch)
        if not math.isfinite(value := loss.item()):  # batch statistics are spoilt by now
            raise ShoalError(DIVERGED)
        self._optimiser.step(loss, progress.share, progress.steps)
        progress.loss = value if progress.steps == 0 else 0.98 * progress.loss + 0.02 * value
        progress.steps += 1
        progress.examples += len(batch.image)

    @torch.no_grad()
    def _validate(self) -> None:
        progress, total = self.progress, 0.0
        for sample in self._validation:
            batch = collate([sample.load().resized(*self._size)], self._recipe.max_sigma_px)
            total += self._loss(self._optimiser.averaged, batch.to(self._device)).item()
        progress.validation_loss = total / len(self._validation)
        progress.stale_epochs += 1
        if progress.validation_loss < progress.best_loss:
            progress.best_loss, progress.stale_epochs = progress.validation_loss, 0
            self._save(best=True)

    def _save(self, *, best: bool = False, model: bool = True) -> None:
        progress = self.progress
        spent = {"examples": progress.examples, "minutes": round(progress.seconds / 60, 1)}
        result = replace(self._result, training=self._training.model_copy(update=spent))
        counters = {k: torch.tensor(v, dtype=torch.float64) for k, v in asdict(progress).items()}
        counters["labels"] = self._labels
        extra = {
            EXTRA + name: value for name, value in (self._optimiser.state() | counters).items()
        }
        result.save(self._folder / RESUME_FILE, result.network.learnt_state() | extra)
        if model and (best or progress.best_loss == math.inf):
            result.save(self._folder / MODEL_FILE)

    def _resume(self, path: Path) -> None:
        saved = Checkpoint.load_learnt(path)
        state = {k.removeprefix(EXTRA): v for k, v in safetensors.torch.load_file(path).items()}
        theirs, ours = _identity(saved, state["labels"]), _identity(self._result, self._labels)
        if changed := [key for key in ours if ours[key] != theirs.get(key)]:
            raise InputError(
                f"{self._folder}: holds a run with another {', '.join(changed)}. "
                "Repeat its command to resume it, or choose another folder."
            )
        self._optimiser.averaged.load_learnt_state(saved.network.learnt_state())
        self._optimiser.restore(state)
        for field in fields(self.progress):
            kind = type(getattr(self.progress, field.name))
            setattr(self.progress, field.name, kind(state[field.name].item()))


def _fingerprint(samples: Sequence[Sample]) -> Tensor:
    """Changes when a label is corrected or a picture replaced, but not when their folder moves."""
    digest = hashlib.sha256()
    for sample in samples:
        digest.update(os.fsencode(f"{sample.image_path.name}{sample.image_path.stat().st_size}"))
        for label in (sample.points, sample.read_mask and sample.read_mask()):
            digest.update(b"-" if label is None else label.tobytes())
    return torch.tensor(list(digest.digest()), dtype=torch.uint8)


def _identity(checkpoint: Checkpoint, labels: Tensor) -> dict[str, object]:
    """What must stay the same for a run to be resumed."""
    training = checkpoint.training or Training(data={})
    recipe = Recipe(**training.recipe).model_dump(exclude=MAY_CHANGE_ON_RESUME)
    return recipe | {
        "data set": labels.tolist(),
        "starting model": training.started_from,
        "teacher": training.taught_by,
        "network": checkpoint.network.config,
    }


def _labelled(samples: Sequence[Sample]) -> set[Output]:
    labelled: dict[Output, bool] = {
        "mask": any(sample.read_mask is not None for sample in samples),
        "density": any(sample.points is not None for sample in samples),
    }
    return {head for head, found in labelled.items() if found}


def _taught(
    start: Checkpoint, samples: Sequence[Sample], teacher: Checkpoint | None
) -> tuple[Output, ...]:
    """The heads that will have been trained."""
    labelled = _labelled(samples) | {*(teacher.outputs if teacher else ())}
    heads = list(start.network.outputs)
    if not labelled.intersection(heads):
        needed = "masks or polygons" if heads == ["mask"] else "points, boxes or polygons"
        raise InputError(f"{start.network.architecture} needs {needed}, and the data has none.")
    return tuple(h for h in heads if h in labelled or (start.training and h in start.outputs))


def _prepare(start: Checkpoint, recipe: Recipe, device: torch.device) -> Network:
    network = start.network.train()
    if recipe.initial_deviation and start.training is None:
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.normal_(layer.weight, std=recipe.initial_deviation)
                if layer.bias is not None and not isinstance(layer, DensityOutput):
                    nn.init.zeros_(layer.bias)
    for layer in network.early_layers() if recipe.freeze_early else []:
        layer.eval().requires_grad_(False)
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
