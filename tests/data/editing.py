"""Editing a dataset of `write_dataset`, as its owner would between two runs."""

import json

import soundfile

from tests.support import TEXTS, hum


def add_clips(data, numbers, speaker=None, manifest="metadata.csv"):
    with (data / manifest).open("a", encoding="utf-8") as rows:
        for number in numbers:
            record(data, f"c{number}", 101 + 3.7 * number)
            cells = [f"c{number}", speaker, f"{TEXTS[number % 6][:-1]}, yes."]
            print("|".join(filter(None, cells)), file=rows)


def record(data, name, hertz, seconds=1.0):
    soundfile.write(data / f"wavs/{name}.wav", hum(seconds, hertz), 22050)


def edit_rows(data, edit, manifest="metadata.csv"):
    """`edit` gets each row's cells, and returns others, or None to remove it."""
    rows = [edit(row.split("|")) for row in (data / manifest).read_text("utf-8").splitlines()]
    (data / manifest).write_text("".join("|".join(row) + "\n" for row in rows if row), "utf-8")


def remove(data, *names, manifest="metadata.csv"):
    edit_rows(data, lambda row: None if row[0] in names else row, manifest)


def correct(data, name, text):
    edit_rows(data, lambda row: [*row[:-1], text] if row[0] == name else row)


def rename(data, names):
    sounds = {old: (data / f"wavs/{old}.wav").read_bytes() for old in names}
    for old, new in names.items():
        (data / f"wavs/{new}.wav").write_bytes(sounds[old])
    edit_rows(data, lambda row: [names.get(row[0], row[0]), *row[1:]])


def held_out(run):
    roster = json.loads((run / "resume.json").read_text())["roster"]
    return [roster["clips"][at][0] for at in roster["validation"] if at not in roster["training"]]
