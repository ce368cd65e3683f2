"""From a user's choices to a recipe, a checked data set and a starting network."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from shoalrt.errors import InputError
from shoalrt_export.checkpoint import MODEL_FILE, Checkpoint
from shoalrt_export.data.formats import read_dataset
from shoalrt_export.data.sample import Sample
from shoalrt_export.data.splits import Split, split, without
from shoalrt_export.evaluation.table import table
from shoalrt_export.networks import ARCHITECTURES, NetworkConfig
from shoalrt_export.networks.edge import Edge, EdgeConfig
from shoalrt_export.settings import network_config, recipe_with
from shoalrt_export.training.comparison import measure
from shoalrt_export.training.pruning import prune
from shoalrt_export.training.recipe import FINE_TUNING, RECIPES, Recipe
from shoalrt_export.training.session import choose_device, train_in
from shoalrt_export.training.start import Say, adapted, pretrained, untrained
from shoalrt_export.training.trainer import RESUME_FILE, Trainer


class Plan:
    """Takes the options of `shoalrt train`, and refuses bad ones before anything is written."""

    def __init__(
        self,
        *,
        data: Sequence[Path],
        architecture: str | None,
        model: str | None,
        encoder: Path | None,
        backbone: Path | None,
        teacher: str | None,
        random_start: bool,
        recipe: str | None,
        minutes: float | None,
        epochs: int | None,
        settings: Mapping[str, str],
        validation: float,
        device: str,
        say: Say,
    ) -> None:
        self._validation, self._say = validation, say
        self._device = choose_device(device)
        origin = Checkpoint.load(model, backbone) if model else None
        if origin and architecture not in (None, origin.network.architecture):
            raise InputError(f"{model}: is {origin.network.architecture}, not {architecture}.")
        architecture = origin.network.architecture if origin else architecture or "edge"

        kind = ARCHITECTURES[architecture][0]
        if random_start and kind.frozen_encoder:
            raise InputError(
                f"{architecture} never trains its backbone, so it cannot start at random."
            )
        changes: dict[str, Any] = {"freeze_early": False, "encoder_rate": 1} if random_start else {}
        if encoder or (kind.pretrained and not random_start):
            changes["initial_deviation"] = None  # it would erase the pretrained layers
        shape = {name: text for name, text in settings.items() if name not in Recipe.model_fields}
        config = network_config(architecture, shape, origin.network.config if origin else None)
        if (
            origin
            and origin.training
            and not recipe
            and _same_layers(origin.network.config, config)
        ):
            changes |= FINE_TUNING.get(architecture, {})
        if minutes or epochs:
            changes |= {"minutes": minutes, "epochs": epochs}
        changes |= {name: text for name, text in settings.items() if name not in shape}
        self.recipe = recipe_with(RECIPES[recipe or architecture], changes)

        dataset = read_dataset(data, config.classes if origin or "classes" in shape else None)
        self.samples = dataset.samples
        config = network_config(architecture, {"classes": dataset.classes}, config)
        self._teacher = Checkpoint.load(teacher, backbone) if teacher else None
        if self._teacher:
            _check_teacher(str(teacher), self._teacher, kind.outputs, config.classes)

        torch.manual_seed(self.recipe.seed)
        whole = config
        if isinstance(config, EdgeConfig):  # its weights are loaded at their own widths
            had: Any = origin.network.config if origin else EdgeConfig()
            whole = replace(config, expanded=had.expanded, gates=had.gates, patches=had.patches)
        if origin:
            self._start = adapted(origin, whole, say)
        elif random_start:
            self._start = untrained(architecture, config)
        else:
            self._start = pretrained(architecture, whole, encoder, backbone, say)
        self._config = config

    def split(self, samples: Sequence[Sample] | None = None) -> Split:
        """Divide these samples, or by default all, into those to train and to validate on."""
        if self._validation:
            share, seed = self._validation, self.recipe.seed
            training, held_out = split(samples or self.samples, share=share, seed=seed)
            return training, list(dict.fromkeys(held_out))
        return list(samples or without(self.samples, "val", "test")), []

    def train(self, samples: Sequence[Sample], held_out: Sequence[Sample], folder: Path) -> Path:
        """Returns the checkpoint's path."""
        start, teacher = copy.deepcopy((self._start, self._teacher))
        if isinstance(start.network, Edge) and start.network.config != self._config:
            if not any((folder / name).exists() for name in (RESUME_FILE, MODEL_FILE)):
                prune(start.network, self._config, samples)
            else:  # the trainer will load the folder's weights, or refuse it
                start.network = untrained("edge", self._config).network
        self._say(
            f"Training {start.network.architecture} on {self._device.type} with "
            f"{len(set(samples))} images, and {len(held_out)} for validation. "
            f"Classes: {', '.join(start.network.config.classes)}."
        )
        progress = train_in(
            folder,
            lambda: Trainer(start, samples, held_out, self.recipe, folder, self._device, teacher),
        )
        if progress is None:
            self._say(f"{folder}: this run had finished already, so nothing more was trained.")
        elif progress.share < 1:
            self._say(f"Stopped early: no better for {progress.stale_epochs} epochs.")
        if self._start.training and held_out:
            models = {"before": self._start, "after": self.result(folder)}
            rows = {when: measure(model, held_out) for when, model in models.items()}
            self._say(table("On the validation images", rows))
        return folder / MODEL_FILE

    def result(self, folder: Path) -> Checkpoint:
        """The model that `train` left in a folder."""
        trained = Checkpoint.load_learnt(folder / MODEL_FILE)
        if trained.network.frozen_encoder:
            trained.network.encoder = self._start.network.encoder
        return trained


def _same_layers(one: NetworkConfig, other: NetworkConfig) -> bool:
    return replace(one, width=other.width, height=other.height) == other


def _check_teacher(
    name: str, teacher: Checkpoint, outputs: Sequence[str], classes: Sequence[str]
) -> None:
    shared, theirs = set(outputs) & set(teacher.outputs), teacher.network.config.classes
    if teacher.training is None:
        raise InputError(f"{name}: is untrained, so it has nothing to teach.")
    if not shared:
        raise InputError(f"{name}: gives no {outputs[0]}, so it has nothing to teach this network.")
    if "mask" in shared and max(len(theirs), len(classes)) > 2 and theirs != tuple(classes):
        raise InputError(
            f"{name}: knows the classes {', '.join(theirs)}, and not the data's "
            f"{', '.join(classes)}. Fine-tune it on this data first."
        )
