import shutil

import pytest

import tenuto
from tenuto.errors import InputError
from tenuto.models.vits.voice import VitsVoice
from tenuto.ownership import Ledger, drafting
from tenuto.workflows import demonstration
from tests.support import contents, write_dataset


@pytest.fixture
def runs(tiny_run, tmp_path, monkeypatch):
    """Anna's and Bob's. Their exports only say which checkpoint they are from."""

    def write(voice, format, folder, name):
        (folder / "espeak-ng-data").mkdir()
        (folder / "espeak-ng-data/phontab").write_text("the same for all")
        (folder / "tokens.txt").write_text(f"tokens of {voice.stored_at.parents[2].name}")
        (main := folder / f"{name}.onnx").write_text(str(voice.stored_at))
        return main

    monkeypatch.setattr(VitsVoice, "write", write)
    return [shutil.copytree(tiny_run, tmp_path / name / "v1") for name in ("anna", "bob")]


def test_an_export_replaces_its_own_voice_and_no_other(runs, tmp_path):
    (anna, bob), out = runs, tmp_path / "voices"
    tenuto.export(anna / "checkpoints/step-0", "piper", out)
    assert tenuto.export(anna, "piper", out).read_text() == str(anna / "checkpoints/step-6")
    before = contents(out)
    with pytest.raises(InputError, match=r"v1\.onnx will not be replaced. Give another --name"):
        tenuto.export(bob, "piper", out)
    assert contents(out) == before
    assert str(tmp_path).encode() not in before[out / ".tenuto-files.json"]


def test_piper_voices_share_a_folder_and_keep_their_own_tokens(runs, tmp_path, caplog):
    for run in (*runs, *runs):
        tenuto.export(run, "piper", tmp_path / "voices", name=run.parent.name)
    tokens = {path.name: path.read_text() for path in tmp_path.glob("voices/*tokens.txt")}
    assert tokens == {"tokens.txt": "tokens of anna", "bob.tokens.txt": "tokens of bob"}
    assert "Use bob.tokens.txt instead" in caplog.text


def test_an_export_needs_no_training_state(runs, tmp_path):
    for path in runs[0].glob("checkpoints/step-[1-9]*/training.safetensors"):
        path.unlink()
    assert tenuto.export(runs[0], "piper", tmp_path / "voices").read_text().endswith("step-6")


def test_an_export_that_was_edited_is_the_users(runs, tmp_path):
    (main := tenuto.export(runs[0], "piper", tmp_path / "voices")).write_text("quantised")
    with pytest.raises(InputError, match="edited since"):
        tenuto.export(runs[0], "piper", tmp_path / "voices")
    assert main.read_text() == "quantised"


@pytest.mark.parametrize("name", ["model.pth", "config.json"])
def test_a_coqui_export_spares_another_models_files(tiny_run, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} will not be replaced"):
        tenuto.export(tiny_run, "coqui", tmp_path)
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


@pytest.mark.parametrize("name", ["corpus/metadata.csv", "corpus/wavs/007.wav", "after.wav"])
def test_the_demo_spares_a_users_files_and_says_so_at_once(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name.split('/')[-1]} will not be replaced"):
        tenuto.demo(tmp_path, base="never opened", target="never opened")
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_the_demos_corpus_is_spoken_once(tiny_run, tmp_path):
    demonstration.speak_corpus(tenuto.load_voice(tiny_run), ["Hello."], tmp_path)
    demonstration.speak_corpus(None, ["Hello."], tmp_path)
    assert (tmp_path / "metadata.csv").read_text() == "001|Hello.\n"


def test_training_in_the_datasets_folder_spares_its_recordings(tmp_path):
    (write_dataset(tmp_path) / "wavs").rename(tmp_path / "recordings")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="recordings will not be replaced"):
        tenuto.train(tmp_path, tmp_path, preset="tiny", steps=1)
    assert contents(tmp_path) == before


def place(folder, name, text, purpose):
    with drafting(folder) as scratch:
        (scratch / "draft").write_text(text)
        Ledger(folder).place({name: (scratch / "draft", purpose)}, "taken", "Move it.")


def test_a_file_that_serves_two_purposes_is_replaced_for_neither(tmp_path):
    place(tmp_path, "a", "shared", "Anna")
    place(tmp_path, "a", "shared", "Bob")
    for purpose in ("Anna", "Bob"):
        with pytest.raises(InputError, match="taken"):
            place(tmp_path, "a", "new", purpose)


def test_a_link_a_folder_or_a_file_in_the_way_is_spared(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "unplugged")
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    for name in ("link", "folder", "file/below"):
        with pytest.raises(InputError, match=f"{name} will not be replaced"):
            place(tmp_path, name, "new", "any")
