"""Checked values, and turning pydantic's findings into one message for the user."""

import difflib
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from tenuto.errors import InputError, listed

Model = TypeVar("Model", bound=BaseModel)


class Frozen(BaseModel):
    """Values that cannot change. An unknown key, NaN or infinity is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def validated(model: type[Model], values: Mapping[str, Any], source: object) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{source}: {describe(error, model)}") from error


def describe(error: ValidationError, model: type[BaseModel] | None = None) -> str:
    problems = []
    for finding in error.errors():
        key = ".".join(map(str, finding["loc"]))
        message = finding["msg"].removeprefix("Value error, ")
        if finding["type"] == "extra_forbidden":
            near = difflib.get_close_matches(key, _keys(model), 1) if model else []
            message = "no such setting" + (f" (did you mean {near[0]}?)" if near else "")
        elif isinstance(finding["input"], str | int | float):
            message += f", not {finding['input']!r:.60}"
        problems.append(f"{key}: {message}" if key else message)
    return listed(problems, 5, "; ") + "."


def _keys(model: type[BaseModel]) -> list[str]:
    keys = list(model.model_fields)
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            keys += [f"{name}.{key}" for key in _keys(type(field.default))]
    return keys
