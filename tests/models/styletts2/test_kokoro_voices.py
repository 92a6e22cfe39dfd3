"""Kokoro's speakers, voice files, hub names and licences, on a tiny model."""

import shutil

import numpy as np
import pytest
import torch

import tenuto
from tenuto.errors import InputError
from tenuto.models.clips import UNNAMED_SPEAKER
from tenuto.models.styletts2 import kokoro_hub, published_kokoro, sources, stock_voices
from tenuto.models.styletts2.kokoro_voice import KokoroVoice
from tenuto.models.styletts2.published_kokoro import PublishedKokoro
from tenuto.models.styletts2.symbols import transcribe
from tenuto.workflows.licensing import licence_of
from tests.models.styletts2.small_kokoro import pack, small_kokoro

FAST = {"settings": {"speed": 4}}


@pytest.fixture(scope="module")
def model():
    return small_kokoro()


@pytest.fixture(scope="module")
def model_file(model, tmp_path_factory):
    voice = KokoroVoice(model, {"ana": pack(model, 1), "bo": pack(model, 2)}, is_stock_model=False)
    return voice.write("kokoro", tmp_path_factory.mktemp("kokoro"), "pair")


def test_the_spelling_kokoro_is_the_packages():
    # As misaki 0.9.4 writes these words.
    written = transcribe("a sudden stop during the middle of the hour.", "en-us", {}, "kokoro")
    assert written == "ɐ sˈʌdᵊn stˈɑp dˈʊɹɪŋ ðə mˈɪdᵊl ʌv ði ˈWəɹ."


def test_a_run_of_one_speaker_needs_no_name(model):
    voice = KokoroVoice(model, {UNNAMED_SPEAKER: pack(model, 1)}, is_stock_model=True)
    assert voice.speakers == ()
    assert voice.say("Hi.", **FAST).samples.any()
    with pytest.raises(InputError, match=r"has no 'ana'\. Leave it out"):
        voice.say("Hi.", speaker="ana")


def test_a_runs_names_choose_the_pack_and_not_the_language(model):
    packs = {"ana": pack(model, 1), "ff_ana": pack(model, 1), "bo": pack(model, 2)}
    voice = KokoroVoice(model, packs, is_stock_model=False)
    ana, twin, bo = (voice.say("Hi.", speaker=name, **FAST).samples for name in voice.speakers)
    assert np.array_equal(ana, twin)
    assert not np.array_equal(ana, bo)
    assert voice.stock_packs("fr", None).keys() == packs.keys()


def test_stock_packs_come_from_every_kind_of_file(model, tmp_path):
    voice = KokoroVoice(model, {}, is_stock_model=True)
    packs = {name: pack(model, n) for n, name in enumerate(["af_sky", "bf_lily", "me", "ff_siwis"])}
    packs["af_sky"].numpy().tofile(tmp_path / "af_sky.bin")
    torch.save(packs["bf_lily"][:, None], tmp_path / "bf_lily.pt")
    with (tmp_path / "voices-v1.0.bin").open("wb") as file:
        np.savez(file, **{name: packs[name][:, None] for name in ("me", "ff_siwis")})
    found = voice.stock_packs("en-us", tmp_path)
    assert list(found) == ["af_sky", "bf_lily", "me"]
    assert all(torch.equal(found[name], packs[name]) for name in found)
    assert list(voice.stock_packs("fr-fr", tmp_path / "voices-v1.0.bin")) == ["me", "ff_siwis"]
    assert voice.stock_packs("de", tmp_path).keys() == packs.keys()


def test_missing_or_damaged_stock_packs_name_the_fix(model, tmp_path):
    voice = PublishedKokoro(model, tmp_path / "model.onnx")
    for folder in (None, tmp_path, tmp_path / "nowhere"):
        with pytest.raises(InputError, match="--set voices=FOLDER"):
            voice.stock_packs("en-us", folder)
    np.savez(tmp_path / "voices.npz", ana=np.array([{}]))
    with pytest.raises(InputError, match=r"voices: .*voices\.npz is not a readable voice file"):
        voice.stock_packs("en-us", tmp_path)


def test_the_hubs_voices_are_those_of_the_language(model, tmp_path, monkeypatch):
    def download(repository, file, fix):
        pack(model, 1).numpy().tofile(tmp_path / file)
        return tmp_path / file

    (tmp_path / "voices").mkdir()
    monkeypatch.setattr(published_kokoro, "download_once", download)
    voice = PublishedKokoro(model, tmp_path / "onnx/model.onnx", kokoro_hub.USUAL_REPOSITORY)
    assert voice.say("Hi.", speaker="af_heart.bin", **FAST).samples.any()
    assert [file.name for file in (tmp_path / "voices").iterdir()] == ["af_heart.bin"]
    assert list(voice.stock_packs("it", None)) == ["if_sara", "im_nicola"]
    assert len(voice.stock_packs("en-gb", None)) == 28
    assert tuple(voice.stock_packs("de", None)) == stock_voices.NAMES


def test_a_file_has_the_voices_and_the_card_beside_it(model, model_file, tmp_path):
    path = shutil.copytree(model_file.parent, tmp_path / "copy") / model_file.name
    voice = tenuto.load_voice(path)
    assert (voice.speakers, voice.is_stock_model) == (("ana", "bo"), False)
    assert torch.equal(voice.stock_packs("en-us", None)["bo"], pack(model, 2))
    assert licence_of(str(path)).terms == "unknown"
    path.with_name("README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\nlicense: mit\n")
    assert (
        licence_of(str(path)).terms == licence_of(f"kokoro:{path.parent}").terms == "cc-by-nc-4.0"
    )
    assert licence_of("kokoro").terms == "Apache-2.0"


def test_any_repository_of_the_same_layout_opens(model_file, tmp_path, monkeypatch):
    folder = shutil.copytree(model_file.parent, tmp_path / "abc123")
    (folder / "README.md").write_text("--- \ntags: [tts]\nlicense: mit\n---\n")
    files = [path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*.*"))]

    def download(repository, file, **_):
        return folder / file

    monkeypatch.setattr(kokoro_hub, "list_files", lambda repository, fix: files)
    monkeypatch.setattr(sources, "download", download)
    monkeypatch.setattr(published_kokoro, "download_once", download)
    monkeypatch.setattr(sources.kokoro_licence, "download_once", download)
    assert list(tenuto.load_voice("kokoro:some/one").stock_packs("en-us", None)) == ["ana", "bo"]
    assert licence_of("kokoro:some/one").terms == "mit"
    files.append("other.pth")
    with pytest.raises(InputError, match="has several models"):
        tenuto.load_voice("kokoro:some/one")
