"""The settings under `data`."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from tenuto.data.manifest import Column


class DataSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    columns: tuple[Column, ...] | None = None
    validation_clips: NonNegativeInt | None = None
    max_seconds: Annotated[float, Field(gt=0, le=120)] = 30.0
    max_left_out: Annotated[float, Field(ge=0, le=1)] = 0.25

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.columns is not None and not {"audio", "text"} <= set(self.columns):
            raise ValueError("columns must include audio and text")
        return self
