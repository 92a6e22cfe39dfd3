"""Finding the clips of a dataset that someone else speaks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import torch

from tenuto.audio.measures import Measures
from tenuto.caching import digest, remembered
from tenuto.data.faults import Fault
from tenuto.data.manifest import Entry
from tenuto.data.transcripts import heard_audio
from tenuto.files import cache_folder
from tenuto.listening.speaker import SpeakerModel
from tenuto.listening.voices import Voiceprint, other_voices
from tenuto.terminal import with_progress

_FEWEST_TO_COMPARE = 4
_ANOTHER = (
    "sounds like another speaker than most clips. Remove it, name its speaker in a column, or "
    "keep it with --set data.keep=[voice]."
)
_UNLIKE = "sounds unlike most clips, as another speaker or another room would. Listen to it."
_MANY = (
    "this and many other clips seem to be by different speakers, so a voice would be a blend of "
    "them. Name each clip's speaker in a column, or keep one speaker's clips."
)


def clips_of_other_voices(
    entries: Sequence[Entry], measured: Mapping[int, Measures], model: SpeakerModel
) -> Iterator[tuple[int, Fault]]:
    """Each clip is compared with those that are listed as the same speaker's."""
    by_speaker = defaultdict(list)
    for index in measured:
        by_speaker[entries[index].speaker].append(index)
    groups = [group for group in by_speaker.values() if len(group) >= _FEWEST_TO_COMPARE]
    heard = with_progress(chain(*groups), sum(map(len, groups)), "Telling voices apart")
    prints = {index: _voiceprint(entries[index], measured[index], model) for index in heard}
    for group in groups:
        voices = other_voices([prints[index] for index in group], model)
        found = sorted((group[at], voice.is_sure) for voice in voices for at in voice.pieces)
        seconds = sum(prints[index].seconds for index, _ in found)
        if 2 * seconds > sum(prints[index].seconds for index in group):
            yield found[0][0], ("warning", "voice", _MANY)
            continue
        for index, is_sure in found:
            yield index, ("error", "voice", _ANOTHER) if is_sure else ("warning", "voice", _UNLIKE)


def _voiceprint(entry: Entry, measures: Measures, model: SpeakerModel) -> Voiceprint:
    def make() -> dict[str, Any]:
        made = Voiceprint.of(heard_audio(entry, measures), model)
        return {"embedding": made.embedding.tolist(), "seconds": made.seconds, "hertz": made.hertz}

    key = digest(measures.digest, measures.sample_rate, model.identity)
    known = remembered(cache_folder(f"voiceprints/{key[:2]}") / f"{key}.json", make)
    return Voiceprint(torch.tensor(known["embedding"]), known["seconds"], known["hertz"])
