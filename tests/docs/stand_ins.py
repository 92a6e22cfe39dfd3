"""What a page's reader would have: files of their own, the hub, and Whisper's weights."""

import json
import re
import shutil

import numpy as np
import soundfile
from huggingface_hub.errors import EntryNotFoundError

import tenuto
from tenuto.listening.whisper import SAMPLE_RATE, Heard, Whisper
from tenuto.models.styletts2 import sources
from tenuto.models.styletts2.training.kokoro.start import tiny_base
from tenuto.models.styletts2.voice import StyleTts2Voice
from tenuto.text.sentences import stock_sentences
from tenuto.weights import hub
from tests.data.recordings import encode, joined
from tests.models.styletts2 import models as styletts2
from tests.models.xtts import models as xtts
from tests.support import ROOT, hum

PIPER_VOICE = "en_US-john-medium"


def provide(name, path, fixture):
    """Makes the file or folder that the pages call `name`. `fixture` gives a fixture by name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    match name:
        case "my-voice":
            shutil.copytree(fixture("dataset"), path)
        case "my-voice/wavs":
            path.mkdir()
            for number in (1, 2, 3):
                soundfile.write(path / f"{number:03}.wav", hum(1, 100 + 20 * number), 22050)
        case "runs/mine":
            shutil.copytree(fixture("tiny_run"), path)
        case "recording.m4a":
            speech = joined(fixture("ljspeech"), 2, 1.2, 22050)
            encode(path, np.array_split(speech[:, None], 10), 22050, layout="mono")
        case "more-takes":
            path.mkdir()
            shutil.copy(fixture("ljspeech") / "wavs/LJ001-0008.wav", path)
        case "me.wav":
            soundfile.write(path, hum(2), 22050)
        case "chapter.txt":
            path.write_text("It was late. Nobody came.")
        case "best_model.pth":
            exported = tenuto.export(fixture("tiny_run"), "coqui", path.with_name("from-coqui"))
            shutil.copy(exported, path)
            shutil.copy(exported.with_name("config.json"), path.parent)
        case "xtts-v2":
            # A run, since the published format has a decoder of full size only.
            english = xtts.train(fixture("dataset"), path.with_name("english"), steps=3)
            xtts.train(fixture("dataset"), path, base=english, language="de", steps=0)
        case "examples":
            path.symlink_to(ROOT / "examples", target_is_directory=True)
        case _:
            raise KeyError(f"{name} has no stand-in")


def replace_the_hub(monkeypatch, root, fixture):
    """The repositories that the pages name hold tiny models, and there are no others."""

    def piper(snapshot):
        folder = snapshot / "en/en_US/john/medium"
        folder.mkdir(parents=True)
        for suffix in ("", ".json"):
            shutil.copy(f"{fixture('tiny_export')}{suffix}", folder / f"{PIPER_VOICE}.onnx{suffix}")
        (snapshot / "voices.json").write_text(json.dumps({PIPER_VOICE: {"num_speakers": 1}}))

    def libritts(snapshot):
        (folder := snapshot / "Models/LibriTTS").mkdir(parents=True)
        StyleTts2Voice(styletts2.small_model()).write("styletts2", folder, "epochs_2nd_00020")

    makers = {"rhasspy/piper-voices": piper, "yl4579/StyleTTS2-LibriTTS": libritts}

    def kokoro(*_):
        voice = tiny_base()
        voice.packs = {"af_heart": voice.packs["first"]}
        return voice

    from_hub = sources._from_hub
    monkeypatch.setattr(
        sources,
        "_from_hub",
        lambda kind, name: (kokoro if kind == "kokoro" else from_hub)(kind, name),
    )

    def download(repository, file, revision=None):
        snapshot = root / repository
        if repository in makers and not snapshot.exists():
            snapshot.mkdir(parents=True)
            makers[repository](snapshot)
        if not (snapshot / file).is_file():
            raise EntryNotFoundError(f"the stand-in for the hub has no {file}")
        return snapshot / file

    monkeypatch.setattr(hub, "hf_hub_download", download)
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def replace_whisper(monkeypatch):
    """It hears stock words, as many as fit the clip."""
    words = iter(re.findall(r"\w+", " ".join(stock_sentences())) * 100)

    def hear(clip):
        text = " ".join(next(words) for _ in range(1 + 2 * len(clip) // SAMPLE_RATE))
        return Heard(f"{text.capitalize()}.", 0.9, "", 0.9, None)

    monkeypatch.setattr(Whisper, "load", lambda _: None)
    monkeypatch.setattr(Whisper, "transcribe", lambda _, clips: list(map(hear, clips)))
    monkeypatch.setattr(Whisper, "words_of", lambda _, text: re.findall(r"\w+", text.lower()))
