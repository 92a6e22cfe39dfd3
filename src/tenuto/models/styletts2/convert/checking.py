"""What an export is held against."""

import torch

from tenuto.errors import ExportError
from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.networks.model import StyleTts2

# Sizes that are written into the peers' classes, which no config of theirs can change.
FIXED_IN_KOKORO = (
    *("hidden_channels", "style_channels"),
    *("decoder_channels", "decoder_text_channels", "vocoder_channels"),
)
FIXED_IN_REFERENCE = (
    *FIXED_IN_KOKORO,
    *("pitch_channels", "periods", "period_channels", "spectrogram_channels"),
)


def sizes_they_lack(sizes: Architecture, fixed: tuple[str, ...]) -> list[str]:
    lacking = [name for name in fixed if getattr(sizes, name) != getattr(Architecture(), name)]
    if any(len(dilations) != 3 for dilations in sizes.residual_dilations):
        lacking.append("residual_dilations")
    return lacking


def check_read_back(model: StyleTts2, read_back: StyleTts2) -> None:
    expected = model.state_dict()
    for name, tensor in read_back.state_dict().items():
        if not torch.equal(tensor, expected[name].cpu()):
            raise ExportError(
                f"The export's {name} differs from the model's, so it was discarded. "
                "Please report this as a bug."
            )
