"""Piper's published voices, by name and by language."""

import re
from functools import partial
from pathlib import Path

from pydantic import BaseModel, RootModel

from tenuto.errors import InputError
from tenuto.files import read_json_object, read_text
from tenuto.models.interface import PublishedBase
from tenuto.models.vits import model_cards
from tenuto.validation import validated
from tenuto.weights.hub import HubError, commit_of, download, download_once
from tenuto.weights.licences import UNKNOWN, Licence

_REPOSITORY = "rhasspy/piper-voices"
_NAME = re.compile(r"(?P<locale>(?P<family>[a-z]{2,3})_[A-Z]{2})-(?P<voice>\w+)-(?P<quality>\w+)")
# The best base first: `high` trains several times slower, and the last two are at 16 kHz.
_QUALITIES = ("medium", "high", "low", "x_low")
# Where espeak-ng's code for a language is not the catalogue's.
_FAMILIES = {"cmn": "zh", "nb": "no"}


class _Listed(BaseModel):
    num_speakers: int


class _Catalogue(RootModel[dict[str, _Listed]]):
    pass


def download_piper_voice(name: str) -> Path:
    """The voice's ONNX file in the Hugging Face cache, with its config beside it."""
    parts = _NAME.fullmatch(name)
    if not parts:
        raise InputError(f"piper:{name} is not a voice's name. Write piper:en_US-ljspeech-medium.")
    stem = f"{_folder(parts)}/{name}"
    fix = f"Check piper:{name} at huggingface.co/{_REPOSITORY}, or give the path of an .onnx file."
    config = download(_REPOSITORY, stem + ".onnx.json", fix=fix)
    return download(_REPOSITORY, stem + ".onnx", revision=commit_of(config, stem), fix=fix)


def published_bases(language: str) -> list[PublishedBase]:
    """One size of each voice. Voices of many speakers count only where there is no other."""
    fix = "Name a base instead of auto."
    path = download(_REPOSITORY, "voices.json", fix=fix)
    catalogue = validated(_Catalogue, read_json_object(path), path).root
    code, region, *_ = *re.split("[-_]", language.lower()), ""
    voices = [
        parts
        for parts in map(_NAME.fullmatch, catalogue)
        if parts and parts["family"] == _FAMILIES.get(code, code) and parts["quality"] in _QUALITIES
    ]
    voices = [parts for parts in voices if catalogue[parts[0]].num_speakers == 1] or voices
    best: dict[tuple[str, str], re.Match[str]] = {}
    for parts in sorted(voices, key=lambda parts: _QUALITIES.index(parts["quality"])):
        best.setdefault((parts["locale"], parts["voice"]), parts)
    return [
        PublishedBase(
            f"piper:{parts[0]}",
            partial(download, _REPOSITORY, f"{_folder(parts)}/samples/speaker_0.mp3", fix=fix),
            has_low_rate=parts["quality"].endswith("low"),
            is_other_dialect=bool(region) and parts["locale"].lower() != f"{code}_{region}",
        )
        for parts in best.values()
    ]


def published_licence(source: str) -> Licence | None:
    """What a voice's model card says. For a file, only a card beside it counts."""
    if not source.startswith("piper:"):
        return model_cards.licence_beside(Path(source))
    if not (parts := _NAME.fullmatch(source.removeprefix("piper:"))):
        return None
    file = f"{_folder(parts)}/{model_cards.FILE}"
    page = f"huggingface.co/{_REPOSITORY}/blob/main/{file}"
    try:
        card = read_text(download_once(_REPOSITORY, file, fix=""))
    except HubError as error:
        unread = f"{UNKNOWN}, for want of its model card: {error.reason}"
        return model_cards.as_last_read(source, page) or Licence(
            base=source, terms=unread, stated_at=page
        )
    return model_cards.licence_in(card, source, page)


def _folder(parts: re.Match[str]) -> str:
    return "/".join(parts.group("family", "locale", "voice", "quality"))
