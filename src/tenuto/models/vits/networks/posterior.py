"""From a spectrogram to a Gaussian over the decoder's latents. Only training needs it."""

from torch import Tensor, nn

from tenuto.models.vits.spec import VoiceSpec
from tenuto.nn.wavenet import WaveNet

# Log-mels of speech lie around -5, give or take 2.5.
_MEL_CENTRE, _MEL_SPREAD = -5.0, 2.5


class PosteriorEncoder(nn.Module):
    def __init__(self, spec: VoiceSpec) -> None:
        super().__init__()
        sizes = spec.architecture
        self.takes_mels = sizes.posterior_input == "mel"
        bins = spec.audio.mel_bins if self.takes_mels else spec.audio.linear_bins
        self.input = nn.Conv1d(bins, sizes.wavenet_width, 1)
        self.wavenet = WaveNet(
            sizes.wavenet_width,
            sizes.posterior_kernel,
            sizes.posterior_dilation_growth,
            sizes.posterior_layers,
            spec.speaker_channels,
        )
        self.output = nn.Conv1d(sizes.wavenet_width, 2 * sizes.latent_channels, 1)

    def forward(
        self, features: Tensor, frame_mask: Tensor, speaker: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Log-mels or magnitudes [batch, bins, frames] to a mean and a log scale.

        Both are [batch, latent channels, frames], in fp32.
        """
        if self.takes_mels:
            features = (features - _MEL_CENTRE) / _MEL_SPREAD
        hidden = self.wavenet(self.input(features) * frame_mask, frame_mask, speaker)
        mean, log_scale = (self.output(hidden) * frame_mask).chunk(2, 1)
        return mean, log_scale
