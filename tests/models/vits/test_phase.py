"""The phase that both sources of pitch share."""

import torch

from tenuto.models.vits.networks.phase import turns_of


def test_a_minute_of_changing_pitch_is_as_exact_as_in_fp64():
    hertz = 300 + 240 * torch.linspace(0, 200, 60 * 22050)[None].sin()
    error = turns_of(hertz, 22050) - (hertz.double() / 22050).cumsum(1)
    assert (error - error.round()).abs().max() < 2e-7
