import errno
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from tenuto.data.editing.bounds import Bounds
from tenuto.data.editing.dataset import Dataset
from tenuto.data.manifest import read_listing, tidy
from tenuto.data.preparing.metadata import Metadata
from tenuto.data.settings import DataSettings
from tenuto.errors import InputError
from tests.support import contents, hum, write_dataset
from tests.web.studio.running import as_take

TEXTS = ["Good morning, café.", "See you soon!", "Is it raining?", "Bring one or two of them."]
TAKE = as_take(np.pad(hum(1), 5000))


def _rows(form, end="\n", head=""):
    return head + "".join(form.format(n=n, text=text) + end for n, text in enumerate(TEXTS))


LAYOUTS = {
    "plain": _rows("c{n}|{text}").encode(),
    "no last line end": _rows("c{n}|{text}").encode()[:-1],
    "ljspeech": _rows("c{n}|{text}|{text}").encode(),
    "speakers": _rows("c{n}.wav|Ann|{text}", head="# by Ann\n").encode(),
    "excel": _rows('wavs/c{n}.wav,"{text}",ok', "\r\n", "file,text,notes\r\n").encode("utf-8-sig"),
    "code page": _rows("c{n};{text}", "\r\n").encode("cp1252"),
    "unicode text": _rows("wavs\\c{n}.wav\t{text}", "\r\n").encode("utf-16"),
    "unquoted commas": _rows("c{n},{text}").encode(),
    "typed": _rows("c{n}.wav: {text}").encode(),
    "festival": _rows('( c{n} "{text}" )').encode(),
    "whisper": _rows('{{"audio": "wavs/c{n}.wav", "text": " {text}"}}').encode(),
    "json": _rows('{{"audio": "wavs/c{n}.wav", "text": "{text}", "duration": 9.5}}').encode(),
}


@pytest.fixture
def data(tmp_path):
    return Dataset(write_dataset(tmp_path / "in/data", TEXTS), Bounds(tmp_path / "in"))


def _texts(data):
    listing = read_listing(data.path, DataSettings())
    assert listing.unread == []
    return [entry.text for entry in listing.entries]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_change_keeps_the_manifests_form_and_is_undone(data, layout):
    (manifest := data.folder / "metadata.csv").write_bytes(LAYOUTS[layout])
    audio, (first, second, third, _) = contents(data.folder / "wavs"), data.rows()
    data.correct(first.id, "Good evening, café.")
    encoding = "utf-16-le" if layout == "unicode text" else "ascii"
    old, new = (word.encode(encoding) for word in ("morning", "evening"))
    if layout == "whisper":
        old, new = b" Good " + old, b"Good " + new
    assert manifest.read_bytes() == LAYOUTS[layout].replace(old, new)

    assert soundfile.info(data.trim(second.id, 0.1, 0.6).audio).duration == pytest.approx(0.5)
    data.leave_out(third.id)
    data.add_take("take-1", TAKE, "Well, hello.")
    assert _texts(data) == ["Good evening, café.", TEXTS[1], TEXTS[3], "Well, hello."]
    assert [each.text for each in data.left_out(data.rows())] == [TEXTS[2]]
    if layout == "json":
        lines = map(json.loads, manifest.read_text("utf-8").splitlines())
        assert [line.get("duration") for line in lines] == [9.5, 0.5, 9.5, None]

    for _ in range(4):
        Dataset(data.path, data.bounds).undo()
    assert manifest.read_bytes().removesuffix(b"\n") == LAYOUTS[layout].removesuffix(b"\n")
    assert audio.items() <= contents(data.folder / "wavs").items()
    assert [each.text for each in data.left_out(data.rows())] == ["Well, hello."]


@pytest.mark.parametrize("layout", ["plain", "excel", "json"])
@settings(max_examples=15)
@given(text=st.text('ab ,;|"\\\t#é', min_size=1, max_size=12))
def test_any_text_is_read_back_as_typed_or_changes_nothing(data, layout, text):
    (manifest := data.folder / "metadata.csv").write_bytes(LAYOUTS[layout])
    try:
        data.correct(data.rows()[1].id, text)
    except InputError:
        assert manifest.read_bytes() == LAYOUTS[layout]
    else:
        assert _texts(data) == [TEXTS[0], tidy(text), *TEXTS[2:]]


def test_what_an_editor_has_changed_meanwhile_stays(data):
    manifest, rows = data.folder / "metadata.csv", data.rows()
    data.correct(rows[3].id, "Bring three.")
    edited = manifest.read_text("utf-8").replace("soon", "later").replace("three", "four")
    manifest.write_text("# checked\n" + edited, "utf-8")
    with pytest.raises(InputError, match="changed elsewhere"):
        data.correct(rows[1].id, "Mine.")
    data.leave_out(rows[2].id)
    data.put_back(rows[2].id)
    for _ in range(2):
        data.undo()
    with pytest.raises(InputError, match="edited since"):
        data.undo()
    assert manifest.read_text("utf-8") == "# checked\n" + edited


@pytest.mark.parametrize(
    ("content", "text", "cause"),
    [
        (LAYOUTS["code page"], "Dobrý večer.", "which has no 'č'"),
        (LAYOUTS["plain"], "=HYPERLINK(1)", "formula"),
        (LAYOUTS["plain"], "a" * 2001, "2,000"),
        (LAYOUTS["plain"], " ", "what is said"),
        (_rows("c{n}|{text}|1 0 20 0 2").encode(), "Hello.", "token ids"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_change_that_cannot_be_made_names_its_cause(data, content, text, cause):
    (data.folder / "metadata.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        data.correct(data.rows()[0].id, text)
    assert (data.folder / "metadata.csv").read_bytes() == content


def test_a_manifest_in_an_unknown_encoding_is_named(data):
    (data.folder / "metadata.csv").write_bytes("c0|Доброе утро, друзья.\n".encode("utf-16")[:-1])
    with pytest.raises(InputError, match="Save it as UTF-8"):
        data.add_take("take-1", TAKE, "Hello.")


def test_broken_rows_can_be_mended_and_the_last_left_out(data):
    (data.folder / "metadata.csv").write_text("c0|Good morning.\nc1|\ngone|Hello there.\n")
    good, textless, missing = data.rows()
    mended = data.correct(textless.id, "See you.")
    data.leave_out(missing.id)
    assert _texts(data) == ["Good morning.", "See you."]
    for row in (good, mended):
        data.leave_out(row.id)
    assert data.rows() == []


@pytest.mark.parametrize("is_undone", [False, True])
def test_a_clip_that_came_back_is_not_left_out_once_it_is_corrected(data, is_undone):
    data.leave_out(id := data.rows()[1].id)
    assert data.undo() if is_undone else data.put_back(id).id == id
    data.correct(id, "See you later!")
    assert data.left_out(data.rows()) == []


def test_a_change_that_could_not_be_saved_is_not_among_those_to_undo(data, monkeypatch):
    def locked(draft, path):
        if path.name == "metadata.csv":
            raise PermissionError(errno.EACCES, "Excel has it open")
        return replace(draft, path)

    data.correct(data.rows()[0].id, "Good evening.")
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", locked)
    with pytest.raises(InputError, match="Excel"):
        data.correct(data.rows()[1].id, "See you later!")
    with pytest.raises(InputError, match="Excel"):
        data.leave_out(data.rows()[1].id)
    assert [step.label for step in data.notes.steps] == ["Correct c0"]


def test_no_row_is_lost_while_prepare_adds_some(data):
    data.set_language("en-us")
    metadata, added = Metadata(data.folder / "metadata.csv", "en-us"), []
    for number in range(20):
        added.append(f"This is number {number}.")
        shutil.copy(data.folder / "wavs/c0.wav", data.folder / f"wavs/new{number}.wav")
    with ThreadPoolExecutor(1) as prepare:
        adding = [prepare.submit(metadata.add, {f"new{n}": text}) for n, text in enumerate(added)]
        for row in data.rows()[:4]:
            data.correct(row.id, f"Oh! {row.text}")
    assert [each.result() for each in adding] == [None] * 20
    assert _texts(data) == [*(f"Oh! {text}" for text in TEXTS), *added]


def test_without_a_manifest_only_texts_are_changed(data):
    (data.folder / "metadata.csv").unlink()
    for number, text in enumerate(TEXTS):
        (data.folder / f"wavs/c{number}.txt").write_bytes(f"{text}\n\n".encode())
    row = data.correct(data.rows()[1].id, "See you later!")
    assert (data.folder / "wavs/c1.txt").read_text() == "See you later!\n\n"
    with pytest.raises(InputError, match="no manifest"):
        data.leave_out(row.id)
    data.undo()
    assert _texts(data) == TEXTS


def test_a_trim_keeps_the_samples_between_its_fades(data):
    row = data.rows()[0]
    with pytest.raises(InputError, match="Keep at least"):
        data.trim(row.id, 0.5, 0.55)
    trimmed = soundfile.read(data.trim(row.id, 0.2, 0.6).audio)[0]
    assert np.array_equal(trimmed[200:-200], soundfile.read(row.audio)[0][4610:13030])


def test_nothing_outside_is_shown_or_written(data, tmp_path):
    outside = shutil.copytree(data.folder, tmp_path / "outside")
    (data.folder / "wavs/link.wav").symlink_to(outside / "wavs/c0.wav")
    rows = [
        f"{outside}/wavs/c1.wav|One.",
        "../../outside/wavs/c2.wav|Two.",
        "link|Three.",
        "c3|In.",
    ]
    (data.folder / "metadata.csv").write_text("\n".join(rows))
    assert [row.audio is not None for row in data.rows()] == [False, False, False, True]
    before = contents(outside)
    (data.folder / ".studio").symlink_to(outside)
    with pytest.raises(InputError, match="outside"):
        data.add_take("take-1", TAKE, "Hello.")
    (data.folder / ".studio").unlink()
    (data.folder / "metadata.csv").unlink()
    (data.folder / "metadata.csv").symlink_to(outside / "metadata.csv")
    with pytest.raises(InputError, match="outside"):
        data.rows()
    assert contents(outside) == before


def test_a_take_again_replaces_its_row_and_a_repeated_request_adds_nothing(data):
    for _ in range(2):
        data.add_take("take-1", TAKE, "Hello.")
    data.add_take("take-2", TAKE, "Hello.", replaces=["take-1"])
    assert [row.name for row in data.rows()][4:] == ["take-2"]
    assert (data.own / "takes/take-1.wav").read_bytes() == TAKE
    data.undo()
    assert data.rows()[-1].name == "take-1"
    for wav, cause in [
        (as_take(np.zeros(9000)), "silent"),
        (b"RIFF", "take"),
        (TAKE[:999], "take"),
    ]:
        with pytest.raises(InputError, match=cause):
            data.add_take("take-3", wav, "Hello.")


def test_a_take_is_judged_and_keeps_its_words(data, ljspeech):
    speech = soundfile.read(ljspeech / "wavs/LJ001-0008.wav")[0]
    random = np.random.default_rng(0)
    clean = np.pad(speech, 22050) + random.normal(0, 1e-4, len(speech) + 44100)
    takes = {
        "": clean,
        "clipped": (6 * clean).clip(-1, 1),
        "quiet": clean / 30,
        "noisy": clean + random.normal(0, 0.02, len(clean)),
    }
    for fault, samples in takes.items():
        row, verdict = data.add_take(
            f"take-a{fault}", as_take(samples), "Has never been surpassed."
        )
        assert " ".join(verdict.faults) == fault
        assert 0.6 < verdict.span.start <= 1
        assert 0.95 + len(speech) / 22050 < verdict.span.end < 1.5 + len(speech) / 22050
        assert 0.03 < soundfile.read(row.audio)[0].std() < 0.1
