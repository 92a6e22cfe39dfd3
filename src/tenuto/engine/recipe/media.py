"""Sounds and pictures that an evaluation shows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

# Dark blue through teal to yellow: brightness rises evenly, so it also reads without colour.
_COLOUR_STOPS = np.array([[20, 12, 60], [50, 90, 140], [40, 165, 135], [250, 235, 60]])


@dataclass(frozen=True)
class Audio:
    """`samples`: [samples], between -1 and 1."""

    samples: Tensor
    sample_rate: int

    @property
    def is_spoiled(self) -> bool:
        return not self.samples.isfinite().all()

    def array(self) -> NDArray[np.float32]:
        return self.samples.detach().float().nan_to_num().clamp(-1, 1).cpu().numpy()


@dataclass(frozen=True)
class Image:
    """`values`: [rows, columns], drawn as a heat map with row 0 at the bottom."""

    values: Tensor

    def pixels(self) -> NDArray[np.uint8]:
        """[rows, columns, 3]"""
        values = self.values.detach().float().nan_to_num(0, 0, 0).flip(0).cpu().numpy()
        levels = (values - values.min()) / max(float(np.ptp(values)), 1e-12)
        stops = np.linspace(0, 1, len(_COLOUR_STOPS))
        channels = [np.interp(levels, stops, channel) for channel in _COLOUR_STOPS.T]
        return np.stack(channels, axis=-1).astype(np.uint8)
