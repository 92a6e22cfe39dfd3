"""What alignment search returns, and the ways it can fail."""

from dataclasses import dataclass

from torch import Tensor

from tenuto.errors import TenutoError

ALIGNED, NON_FINITE, TOO_FEW_FRAMES, BAD_LENGTHS = range(4)


class AlignmentError(TenutoError):
    """A clip has no meaningful alignment."""


class NonFiniteScoresError(AlignmentError):
    """The scores hold NaN or infinity. The fault lies earlier, in the network that made them."""


class TooFewFramesError(AlignmentError):
    """A clip has more tokens than frames, so some token would get none."""


_FAILURES = {
    NON_FINITE: (NonFiniteScoresError, "the alignment scores are not finite"),
    TOO_FEW_FRAMES: (TooFewFramesError, "there are more tokens than frames"),
    BAD_LENGTHS: (AlignmentError, "a length is zero or larger than the scores"),
}


@dataclass(frozen=True)
class Alignment:
    """`status`: [batch]. `unchecked_durations`: [batch, tokens], all zero for a failed clip."""

    unchecked_durations: Tensor
    status: Tensor

    def durations(self) -> Tensor:
        """Frames for each token, [batch, tokens]. Raises if any clip failed; reads the device."""
        for clip, status in enumerate(self.status.tolist()):
            if status != ALIGNED:
                error, reason = _FAILURES[status]
                raise error(f"Clip {clip} of the batch cannot be aligned: {reason}.")
        return self.unchecked_durations

    def failures(self) -> dict[str, Tensor]:
        """For each kind of failure, which clips had it: bool [batch], left on the device."""
        return {
            f"{reason} ({error.__name__})": self.status == status
            for status, (error, reason) in _FAILURES.items()
        }
