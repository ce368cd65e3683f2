"""The bundle: a folder of ONNX graphs, their weights and a manifest. See docs/formats.md."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from shoalrt.errors import BundleError
from shoalrt.files import write_json
from shoalrt.validation import first_problem

FORMAT = 1
MANIFEST = "manifest.json"
DEFAULT_MODEL = "edge"
SHIPPED = Path(__file__).with_name("models")

Output = Literal["mask", "density"]
Precision = Literal["fp32", "fp16"]
ModelName = str | os.PathLike[str]
"""A shipped model's name, or a bundle's folder."""


class File(BaseModel, frozen=True):
    file: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    """A name inside the bundle's folder."""
    sha256: str


class Graph(File, frozen=True):
    precision: Precision
    plugins: tuple[str, ...] = ()
    """The node types that need shoalrt's TensorRT plugins. Empty in a portable graph."""


class Training(BaseModel, frozen=True):
    """Where a model's weights came from."""

    data: dict[str, int]
    """Images trained on, by set."""
    examples: int = 0
    minutes: float = 0
    recipe: dict[str, Any] = {}
    started_from: "Training | None" = None
    taught_by: "Training | None" = None


class Manifest(BaseModel, frozen=True):
    format: int = FORMAT
    name: str
    architecture: str
    width: PositiveInt
    height: PositiveInt
    outputs: Annotated[tuple[Output, ...], Field(min_length=1)]
    classes: Annotated[tuple[str, ...], Field(min_length=2, max_length=255)]
    weights: File
    graphs: tuple[Graph, ...]
    int8: File | None = None
    """An 8-bit graph for the CPU, which holds its own weights."""
    trained: bool
    training: Training | None = None
    licences: dict[str, str] = {}
    """Credit and licence, by data set or pretrained part."""
    accuracy: dict[str, dict[str, float | None]] = {}
    """Measured metrics, by validation set."""


class _Versioned(BaseModel):
    format: int


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, model: ModelName) -> "Bundle":
        """Open a shipped model by name, or a folder. `./edge` is a folder and `edge` is not."""
        if decoder_named(model):
            raise BundleError(
                f"{model}: ships without its backbone. Run `shoalrt export {model} -o DIR` once, "
                "and then give DIR as the model."
            )
        shipped = shipped_models()
        folder = SHIPPED / model if model in shipped else Path(model)
        path = folder / MANIFEST
        try:
            text = path.read_text(encoding="utf-8-sig", errors="replace")
            if (found := _Versioned.model_validate_json(text).format) > FORMAT:
                raise BundleError(
                    f"{folder}: bundle format {found} is newer than this shoalrt reads "
                    f"({FORMAT}). Upgrade shoalrt."
                )
            return cls(folder.resolve(), Manifest.model_validate_json(text))
        except OSError as error:
            raise BundleError(
                f"{model}: not a model ({MANIFEST}: {error.strerror}). Give a folder written by "
                f"`shoalrt export`, or one of: {', '.join(shipped)}."
            ) from error
        except ValidationError as error:
            raise BundleError(f"{path}: {first_problem(error)}. Export it again.") from error

    def graph(self, precision: Precision, *, fused: bool = False) -> Graph:
        """The portable graph, or with `fused` the one with plugin nodes if the model has any."""
        graphs = [g for g in self.manifest.graphs if g.precision == precision]
        graphs = [g for g in graphs if fused or not g.plugins]
        if not graphs:
            raise BundleError(f"{self.folder}: has no {precision} graph. Export it again.")
        return max(graphs, key=lambda graph: len(graph.plugins))

    def verified_path(self, entry: File) -> Path:
        """The path of a file, once it and the weights that graphs point into match the manifest."""
        for expected in {entry, self.manifest.weights}:
            path = self.folder / expected.file
            if not path.is_file() or sha256(path) != expected.sha256:
                raise BundleError(f"{path}: missing or damaged. Copy or export the model again.")
        return self.folder / entry.file

    def record_accuracy(self, accuracy: dict[str, dict[str, float | None]]) -> None:
        """Store metrics in the manifest, beside those that it has for other sets."""
        manifest = self.manifest.model_dump(mode="json")
        manifest["accuracy"] |= accuracy
        write_json(self.folder / MANIFEST, manifest)


def shipped_models() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{MANIFEST}"))


def shipped_decoders() -> list[str]:
    """The models that ship without their backbone, and become bundles by `shoalrt export`."""
    return sorted(path.stem for path in SHIPPED.glob("*.safetensors"))


def decoder_named(model: ModelName) -> Path | None:
    """The shipped decoder of this name, unless it has been exported to a folder of that name."""
    if model in shipped_decoders() and not Path(model, MANIFEST).exists():
        return SHIPPED / f"{model}.safetensors"
    return None


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
