"""`NAME=VALUE` settings, applied to a network's configuration or to a recipe."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any, TypeVar, get_origin

from pydantic import TypeAdapter, ValidationError

from shoalrt.errors import InputError
from shoalrt.validation import first_problem
from shoalrt_export.networks import ARCHITECTURES, NetworkConfig
from shoalrt_export.training.recipe import Recipe

Model = TypeVar("Model")


def network_config(
    architecture: str, settings: Mapping[str, Any], base: NetworkConfig | None = None
) -> NetworkConfig:
    """The defaults, or `base`, with these changes. Lists may be text with commas."""
    kind = ARCHITECTURES[architecture][1]
    types = {field.name: field.type for field in fields(kind)}
    values = {} if base is None else asdict(base)
    for name, value in settings.items():
        if name not in types:
            raise InputError(f"{architecture} has no setting {name!r}. It has {', '.join(types)}.")
        listed = get_origin(types[name]) is tuple and isinstance(value, str)
        values[name] = [part.strip() for part in value.split(",")] if listed else value
    return _validated(kind, values)


def recipe_with(base: Recipe, settings: Mapping[str, Any]) -> Recipe:
    changes = {name: None if value == "none" else value for name, value in settings.items()}
    return _validated(Recipe, base.model_dump() | changes)


def _validated(kind: type[Model], values: dict[str, Any]) -> Model:
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        raise InputError(f"Bad setting: {first_problem(error)}.") from error
