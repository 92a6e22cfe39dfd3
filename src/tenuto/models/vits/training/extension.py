"""Carrying a base's weights into the model that will be trained."""

import logging
import re
from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from tenuto.data.corpus import Clip
from tenuto.errors import InputError, listed
from tenuto.models.clips import speaker_of
from tenuto.models.vits.convert.assembly import BY_SPEAKER
from tenuto.models.vits.networks.model import TRAINING_PARTS, Vits
from tenuto.models.vits.spec import VoiceSpec
from tenuto.models.vits.training.settings import VitsSettings
from tenuto.text.espeak import espeak_voice
from tenuto.weights.loading import load_strictly

logger = logging.getLogger(__name__)

_FREE_TO_CHANGE = ("text_dropout", "duration_dropout")
# Tables with a row for each symbol.
_BY_SYMBOL = ("text_encoder.embedding.weight", "revoicer.predictors.symbols.weight")


def extended_speakers(known: Sequence[str], in_data: Collection[str]) -> tuple[str, ...]:
    """The base's speakers, then the data's new ones. One speaker alone needs no table."""
    names = sorted(set(in_data))
    if not known and len(names) == 1:
        return ()
    new = [name for name in names if name not in known]
    if new:
        logger.info("New speakers: %s", listed(new, len(new)))
    return (*known, *new)


def own_speakers(known: Sequence[str], in_data: Collection[str]) -> tuple[str, ...]:
    """Only the data's speakers, in its order. A revoicer speaks as nobody else."""
    names = tuple(dict.fromkeys(in_data))
    if left_out := [name for name in known if name not in names]:
        logger.info("The voice will not have the base's speakers %s", listed(left_out))
    return names if known or len(names) > 1 else ()


def phoneme_language(base: Vits | None, settings: VitsSettings, train_text_given: bool) -> str:
    """A text encoder that does not learn misreads the phonemes of any dialect but its own."""
    asked = settings.language
    learns = settings.train_text and (train_text_given or settings.recipe == "full")
    if base is None or learns or base.spec.front_end.units != "phonemes":
        return asked
    own = base.spec.front_end.language
    voices = {espeak_voice(asked), espeak_voice(own)}
    if len(voices) == 1 or len({voice.partition("-")[0] for voice in voices}) > 1:
        return asked
    logger.warning(
        "The base reads the phonemes of %s and would misread those of %s, so it keeps its own. "
        "--set recipe=full teaches it others.",
        own,
        asked,
    )
    return own


def locale_of(base: VoiceSpec | None, language: str) -> str | None:
    """Piper's name for the speaker's dialect, which the voice's phonemes need not show."""
    if base and base.front_end.language == language:
        return base.locale
    parts = re.fullmatch(r"([a-z]{2,3})[-_]([a-z]{2})", language.lower())
    return f"{parts[1]}_{parts[2].upper()}" if base and parts else None


def speaker_id(spec: VoiceSpec, clip: Clip) -> int:
    return spec.speakers.index(speaker_of(clip)) if spec.speakers else 0


def usable_training_parts(base: Vits, settings: VitsSettings) -> list[str]:
    """The base's training parts that fit these settings. Its other sizes cannot change."""
    old = base.spec.architecture.model_dump()
    changed = [key for key, value in settings.architecture if value != old[key]]
    fixed = [key for key in changed if not key.startswith((*TRAINING_PARTS, *_FREE_TO_CHANGE))]
    if not base.spec.speakers:
        fixed = [key for key in fixed if "speaker" not in key]
    if not old["harmonics"]:
        fixed = [key for key in fixed if key != "harmonics"]
    if not old["revoicer_channels"]:
        fixed = [key for key in fixed if "revoicer" not in key]
    names = [f"architecture.{key}" for key in fixed]
    names += [
        f"audio.{key}" for key, value in settings.audio if value != getattr(base.spec.audio, key)
    ]
    if names:
        raise InputError(f"{listed(names)}: the base decides this. Leave it out.")
    usable = []
    for part in base.training_parts:
        if any(key.startswith(part) for key in changed):
            logger.info("The base's %s is not of this method's kind, so a new one is made", part)
        else:
            usable.append(part)
    return usable


def inherit(model: Vits, base: Vits, training_parts: Collection[str]) -> None:
    """Load `base` into `model` so that it still speaks as before, with room for what is new."""
    inherited = base.state_dict()
    tensors = {}
    for name, fresh in model.state_dict().items():
        part = name.partition(".")[0]
        if part in TRAINING_PARTS and part not in training_parts:
            tensors[name] = fresh
        elif name in inherited:
            tensors[name] = inherited[name]
        elif part in ("harmonics", "revoicer") and not hasattr(base, part):
            tensors[name] = fresh
        elif part == "speakers" or name.endswith("from_speaker.bias"):
            # A first speaker table starts at zero, so the layers that read it add nothing.
            tensors[name] = torch.zeros_like(fresh)
        elif ".from_speaker." in name:
            tensors[name] = fresh
    old, new = base.spec, model.spec
    known = sorted(old.front_end.used_ids())
    added = sorted(new.front_end.used_ids() - set(known))
    for name in inherited.keys() & _BY_SYMBOL:
        tensors[name] = _with_rows(inherited[name], new.embedding_rows, known, added)
    for name in inherited.keys() & BY_SPEAKER:
        rows, mean = dict(zip(old.speakers, inherited[name], strict=False)), inherited[name].mean(0)
        tensors[name] = torch.stack([rows.get(each, mean) for each in new.speakers or [""]])
    load_strictly(model, tensors, "The base")


def _with_rows(table: Tensor, rows: int, known: list[int], added: list[int]) -> Tensor:
    """The table grown to `rows`, with each added row at the mean of the known ones."""
    grown = torch.cat([table, table.new_zeros(rows - len(table), table.shape[1])])
    grown[added] = table[known].mean(0)
    return grown
