"""The licence in the model card of a Piper voice."""

import re
from pathlib import Path

from tenuto.files import read_text
from tenuto.weights.licences import UNKNOWN, Freedom, Licence, freedom_of

FILE = "MODEL_CARD"

# As their cards had it in 2026, for when a card cannot be had and for the voices made from them.
_PUBLIC_DOMAIN = ("en_GB-cori", "en_US-john", "en_US-kristin", "en_US-ljspeech", "en_US-norman")
_PARENT = re.compile(r"fine[- ]?tuned\s+(?:from|on top of)\s+((?:U\.[SK]\.|[^.\n])+)", re.I)


def _field(card: str, name: str) -> str:
    found = re.search(rf"^\W*{name}[ *]*:[ *]*(\S.*)", card, re.I | re.M)
    return "".join(filter(str.isprintable, found[1])).strip() if found else ""


def licence_in(card: str, base: str, stated_at: str) -> Licence:
    """A card states its dataset's licence. Most voices also carry the weights of an older one."""
    terms = _field(card, "licen[sc]e") or UNKNOWN
    if terms.lower().startswith("see "):
        terms = f"{terms}: {_field(card, 'url') or UNKNOWN}"
    if "lessac_blizzard" in terms:
        terms = f"for research only, {terms}"
    freedom = freedom_of(terms)
    if found := _PARENT.search(card):
        parent = "".join(filter(str.isprintable, found[1])).strip()
        free = {name.partition("-")[2] for name in _PUBLIC_DOMAIN}
        if free.isdisjoint(re.findall(r"\w+", parent.lower())):
            terms += f", but fine-tuned from {parent}, whose licence may hold too"
            freedom = max(freedom, Freedom.UNCLEAR)
    return Licence(base=base, terms=terms, freedom=freedom, stated_at=stated_at)


def licence_beside(model: Path) -> Licence | None:
    """A folder may hold many voices and one card, so the card must name this one."""
    models = list(model.glob("*.onnx")) if model.is_dir() else [model]
    if len(models) != 1 or not (path := models[0].parent / FILE).is_file():
        return None
    card, name = read_text(path), models[0].name
    title = re.search(r"Model card for (\w+)", card)
    if not title or f"-{title[1]}-" not in name:
        return None
    return licence_in(card, name, f"its {FILE}")


def as_last_read(base: str, stated_at: str) -> Licence | None:
    if base.removeprefix("piper:").rpartition("-")[0] not in _PUBLIC_DOMAIN:
        return None
    free = Freedom.PUBLIC_DOMAIN
    return Licence(base=base, terms="public domain", freedom=free, stated_at=stated_at)
