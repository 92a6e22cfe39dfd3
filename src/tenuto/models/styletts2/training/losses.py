"""The losses, in fp32. Each is a mean over the clips of a micro-batch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.styletts2.networks.features import LogMel
from tenuto.models.styletts2.networks.predictor import durations_of
from tenuto.nn import losses as least_squares
from tenuto.nn.discriminators import LayerOutputs
from tenuto.nn.sequences import length_mask

_RELATIVISTIC_CAP = 0.04
# Fixed factors that the reference's loss weights assume.
_MONOTONIC_FACTOR = 10
F0_FACTOR = 0.1


class MelLoss(nn.Module):
    """The relative L1 distance of log-mels, averaged over three resolutions."""

    def __init__(self) -> None:
        super().__init__()
        self.mels = nn.ModuleList(LogMel.for_loss())

    def forward(self, generated: Tensor, real: Tensor) -> Tensor:
        """Both [batch, samples]."""
        targets = [mel(real) for mel in self.mels]
        ratios = [
            (mel(generated) - target).abs().sum() / target.abs().sum()
            for mel, target in zip(self.mels, targets, strict=True)
        ]
        return torch.stack(ratios).mean()


def _relativistic(favoured: LayerOutputs, others: LayerOutputs) -> Tensor:
    """Penalises the scores whose lead over the other side's is less than the median lead."""
    ours, theirs = (
        torch.cat([layers[-1].flatten() for layers in side]).float() for side in (favoured, others)
    )
    # All discriminators' scores lie in one row, so that most operators run once.
    lead, sizes = ours - theirs, [layers[-1].numel() for layers in favoured]
    medians = torch.cat([each.median().expand_as(each) for each in lead.split(sizes)])
    shortfall = (medians - lead).relu()
    both = torch.stack([shortfall.square(), shortfall.detach().sign()])
    squares, counts = torch.stack([each.sum(dim=1) for each in both.split(sizes, dim=1)], dim=1)
    terms: Tensor = squares / counts.detach().clamp(min=1)
    return terms.clamp(max=_RELATIVISTIC_CAP).sum()


def discriminator_loss(real: LayerOutputs, generated: LayerOutputs) -> Tensor:
    return least_squares.discriminator_loss(real, generated) + _relativistic(real, generated)


def adversarial_loss(real: LayerOutputs, generated: LayerOutputs) -> Tensor:
    fooling = least_squares.adversarial_loss(generated) + _relativistic(generated, real)
    return fooling + least_squares.feature_loss(real, generated)


def slm_feature_loss(real: Tensor, generated: Tensor) -> Tensor:
    """Both [batch, hidden states, length, channels]. The states' distances are summed."""
    return F.l1_loss(generated.float(), real.float()) * real.shape[1]


def _mean_over_tokens(values: Tensor, token_mask: Tensor) -> Tensor:
    return ((values * token_mask).sum(dim=1) / token_mask.sum(dim=1)).mean()


def transcript_loss(logits: Tensor, tokens: Tensor, token_counts: Tensor) -> Tensor:
    """`logits`: [batch, tokens, symbols]."""
    errors = F.cross_entropy(logits.transpose(1, 2), tokens, reduction="none")
    return _mean_over_tokens(errors, length_mask(token_counts, tokens.shape[1])[:, 0])


def monotonic_loss(attention: Tensor, path: Tensor) -> Tensor:
    """Both [batch, tokens, frames]."""
    return _MONOTONIC_FACTOR * F.l1_loss(attention, path)


def duration_losses(logits: Tensor, durations: Tensor, token_counts: Tensor) -> dict[str, Tensor]:
    """`logits`: [batch, tokens, longest duration]. `durations`: frames, [batch, tokens]."""
    _, tokens, longest = logits.shape
    outlasts = (torch.arange(longest, device=logits.device) < durations[..., None]).float()
    errors = F.binary_cross_entropy_with_logits(logits, outlasts, reduction="none").mean(dim=2)
    # The boundary tokens last as long as a clip's silences happen to.
    inner_mask = length_mask(token_counts - 2, tokens - 2)[:, 0]
    distances = (durations_of(logits) - durations).abs()[:, 1:-1]
    return {
        "duration": _mean_over_tokens(distances, inner_mask),
        "duration_logits": _mean_over_tokens(errors, length_mask(token_counts, tokens)[:, 0]),
    }


def f0_loss(predicted: Tensor, real: Tensor) -> Tensor:
    """Both in hertz, [batch, mel frames]."""
    return F0_FACTOR * F.smooth_l1_loss(predicted, real)
