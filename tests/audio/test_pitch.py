import pytest
import torch

from tenuto.audio.pitch import track_pitch
from tests.support import hum


@pytest.mark.parametrize("hertz", [70, 123.4, 220, 480, 760])
def test_a_hum_has_its_pitch(hertz):
    track = track_pitch(torch.from_numpy(hum(0.5, hertz, 24000))[None], 24000, 300)
    assert track.shape == (1, 40)
    torch.testing.assert_close(track[0, 3:-3], torch.full([34], float(hertz)), rtol=0.01, atol=0)


def test_silence_and_noise_are_unvoiced():
    noise = torch.randn(12000, generator=torch.Generator().manual_seed(0))
    assert not track_pitch(torch.stack([0.1 * noise, 0 * noise]), 24000, 300).any()
