"""The weights that a run starts from: new ones fitted to the data, or a base's, extended."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tenuto.caching import digest
from tenuto.data.corpus import Clip
from tenuto.errors import listed
from tenuto.models.clips import by_speaker
from tenuto.models.xtts.networks.gpt import Gpt
from tenuto.models.xtts.networks.model import Speakers, Xtts
from tenuto.models.xtts.spec import INPUT_RATE
from tenuto.models.xtts.text.vocabulary import Vocabulary
from tenuto.nn.cpu.products import Linear

logger = logging.getLogger(__name__)

_CLIPS_MEASURED = 200
# Every checkpoint holds the recordings, so many speakers get less each.
_MOST_SPEAKERS, _SECONDS_IN_ALL, _SECONDS_EACH = 200, 1200, 24


def _in_fixed_order(clips: Sequence[Clip]) -> list[Clip]:
    return sorted(clips, key=lambda clip: digest(clip.name))


@torch.no_grad()
def fit_to_audio(model: Xtts, clips: Sequence[Clip]) -> None:
    """Give each mel bin a mean square of 1, and let the new DVAE start from the bins' means."""
    assert model.dvae
    measured = _in_fixed_order(clips)[:_CLIPS_MEASURED]
    log_mels = [model.dvae.log_mel(torch.from_numpy(c.audio.read())[None])[0] for c in measured]
    # In float64 the result does not depend on a rank's number of threads.
    frames = torch.cat(log_mels, 1).double()
    scales = frames.square().mean(1).sqrt().clamp(min=1)
    model.dvae.centre_on((frames.mean(1) / scales).float())
    model.dvae.log_mel.scales.copy_(scales)
    model.gpt.prompt_encoder.log_mel.scales.copy_(scales)


def record_speakers(model: Xtts, clips: Sequence[Clip]) -> None:
    """Keep reference audio of the data's speakers, before the base's own."""
    groups = by_speaker(clips)
    names = list(groups)[:_MOST_SPEAKERS]
    if others := list(groups)[_MOST_SPEAKERS:]:
        logger.warning("These speakers train, but will need a --reference: %s", listed(others))
    samples = min(_SECONDS_EACH, _SECONDS_IN_ALL // len(names)) * INPUT_RATE
    recorded = {name: _recording(groups[name], samples) for name in names}
    recorded |= {n: audio for n, audio in model.speakers.recorded().items() if n not in recorded}
    fixed = {name: each for name, each in model.speakers.fixed().items() if name not in recorded}
    model.spec = model.spec.changed(
        fixed_speakers=tuple(fixed),
        recorded_speakers={name: len(audio) for name, audio in recorded.items()},
        default_speaker=names[0],
    )
    model.speakers = Speakers(model.spec)
    model.speakers.recordings.copy_(torch.cat(list(recorded.values())))
    for row, identity in enumerate(fixed.values()):
        model.speakers.prompts[row] = identity.prompt[0]
        model.speakers.vectors[row] = identity.vector.flatten()


def record_speakers_again(model: Xtts, clips: Sequence[Clip]) -> None:
    """From changed clips. The length is fixed, so too little audio is repeated."""
    groups = by_speaker(clips)
    for name, audio in model.speakers.recorded().items():
        if name in groups:
            new = _recording(groups[name], len(audio)).numpy()
            audio.copy_(torch.from_numpy(np.resize(new, len(audio))))


def _recording(clips: Sequence[Clip], most_samples: int) -> Tensor:
    pieces, samples = [], 0
    for clip in _in_fixed_order(clips):
        if samples < most_samples:
            pieces.append(clip.audio.read())
            samples += clip.audio.samples
    return torch.from_numpy(np.concatenate(pieces)[:most_samples]).clamp(-1, 1)


@torch.no_grad()
def grow_text_tables(gpt: Gpt, before: Vocabulary, after: Vocabulary) -> None:
    """A new token starts like a random known one, and a new language as the mean of the known."""
    added, known = after.size - before.size, gpt.text_embedding.weight
    rows = known.mean(0) + known.std(0) * torch.randn(added, known.shape[1])
    tags = [before.tag(language) for language in before.languages]
    for language in set(after.languages) - set(before.languages):
        rows[after.tag(language) - before.size] = known[tags].mean(0)
    gpt.text_embedding = nn.Embedding.from_pretrained(torch.cat([known, rows]), freeze=False)
    head = Linear(known.shape[1], after.size)
    for new, old in zip(head.parameters(), gpt.text_head.parameters(), strict=True):
        new[:] = old.mean(0)
        new[: before.size] = old
    gpt.text_head = head
