"""Manifests with a JSON object for each clip: one a line, or in a list."""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tenuto.data.reading.columns import columns_by_name
from tenuto.data.reading.finding import AudioFinder
from tenuto.data.reading.records import Record
from tenuto.data.settings import Column, DataSettings
from tenuto.errors import InputError, listed

logger = logging.getLogger(__name__)

_BETWEEN = re.compile(r"(?:[\s,\[\]]|(?:#|//).*)*+")
_MOST_BROKEN, _MOST_KEYS = 100, 100


def is_json(text: str) -> bool:
    return bool(re.match(r"(?:\s|(?:#|//).*)*+(\[\s*)?\{\s*[\"'}]", text))


def read_json_lines(
    path: Path, text: str, settings: DataSettings, finder: AudioFinder
) -> Iterator[Record]:
    items = list(_objects(path, text))
    whole = [item for _, item in items if isinstance(item, dict)]
    keys = list(dict.fromkeys(key for item in whole for key in item))[:_MOST_KEYS]
    sample = whole[:: max(len(whole) // 50, 1)]
    finder.widen([_cell(value) for item in sample[:10] for value in item.values()])
    found = [finder.evidence([_cell(item.get(key)) for item in sample]) for key in keys]
    columns = settings.columns or columns_by_name(keys, found)
    if whole and (columns is None or len(columns) != len(keys)):
        raise InputError(
            f"{path}:{items[0][0]}: cannot tell what the keys {listed(keys, 20)} are. Call them "
            "audio, text and speaker, or name each in that order with --set data.columns=[...]."
        )
    meanings = dict(zip(keys, columns or (), strict=False))
    shown = "|".join(f"{kind} ({key!r:.40})" for key, kind in meanings.items())
    logger.info("%s: %d JSON objects, read as %s", path, len(items), shown)
    for line, item in items:
        if isinstance(item, str):
            yield Record(f"{path}:{line}", {}, fault=item)
            continue
        cells: dict[Column, str] = dict.fromkeys(meanings.values(), "")
        cells |= {kind: cell for key, kind in meanings.items() if (cell := _cell(item.get(key)))}
        fault = None
        if not settings.columns and any(map(item.get, ("offset", "start", "start_time"))):
            fault = (
                "names a part of a recording. Cut each clip into a file of its own; if it is one "
                "already, name the keys with --set data.columns=[...]."
            )
        elif re.search("[\ud800-\udfff]", "".join(cells.values())):
            cells, fault = {}, "holds half of a \\u pair. Correct the text."
        yield Record(f"{path}:{line}", cells, fault=fault)


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        value = value.get("path")
    if isinstance(value, list) and all(isinstance(number, int) for number in value):
        return " ".join(map(str, value))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip() if type(value) in (str, int) else ""


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(item := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return item


def _objects(path: Path, text: str) -> Iterator[tuple[int, dict[str, Any] | str]]:
    """Each object with its line, or what is wrong there."""
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_unique)
    start = end = broken = 0
    line = 1
    while (gap := _BETWEEN.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            item, end = decoder.raw_decode(text, start)
            if not isinstance(item, dict):
                raise ValueError("not an object")
        except (ValueError, RecursionError) as error:
            item = f"not valid JSON ({getattr(error, 'msg', error)}). Correct the line."
            following = re.compile(r"\n\s*\{").search(text, start)
            end, broken = following.start() if following else len(text), broken + 1
            if broken > _MOST_BROKEN:
                raise InputError(f"{path}:{line}: {item} Over {_MOST_BROKEN} are so.") from error
        yield line, item
