"""The log-mel spectrograms that the networks read, and the ones that the mel loss compares."""

from torch import Tensor, nn

from tenuto.audio.spectrogram import AudioFormat, Stft, mel_filters, power_of
from tenuto.models.styletts2.architecture import MEL_BINS, MEL_HOP, SAMPLE_RATE
from tenuto.nn.layers import in_fp32

# FFT size, hop and window of the mel loss and of the spectrogram discriminator.
RESOLUTIONS = ((1024, 120, 600), (2048, 240, 1200), (512, 50, 240))

_FLOOR = 1e-5
_CENTRE, _SPREAD = -4.0, 4.0


class LogMel(nn.Module):
    filters: Tensor

    def __init__(self, resolution: tuple[int, int, int], bins: int, assumed_rate: int) -> None:
        super().__init__()
        self.stft = Stft(*resolution)
        size = resolution[0]
        audio = AudioFormat(
            sample_rate=assumed_rate, fft_size=size, window_size=size, hop_size=size, mel_bins=bins
        )
        filters = mel_filters(audio, scale="htk", normalised=False)
        self.register_buffer("filters", filters, persistent=False)

    @classmethod
    def for_networks(cls) -> "LogMel":
        # Every published model learned on filters that were laid out for 16 kHz audio.
        return cls((2048, MEL_HOP, 1200), MEL_BINS, assumed_rate=16000)

    @classmethod
    def for_loss(cls) -> list["LogMel"]:
        return [cls(resolution, 128, SAMPLE_RATE) for resolution in RESOLUTIONS]

    def forward(self, waveform: Tensor) -> Tensor:
        """[batch, samples] to [batch, bins, 1 + samples // hop]."""
        with in_fp32(waveform):
            power = self.filters @ power_of(self.stft(waveform))
            return ((power + _FLOOR).log() - _CENTRE) / _SPREAD


def energy_of(mel: Tensor) -> Tensor:
    """[batch, mel bins, mel frames] to [batch, mel frames]: the log of each frame's L2 norm."""
    return (2 * (mel * _SPREAD + _CENTRE)).logsumexp(dim=1) / 2
