"""A full-size base of each model, with random weights, so that no download is needed."""

import shutil

import torch

import tenuto
from tenuto.files import make_folder
from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.convert.reference_export import write_reference
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.presets import defaults_from_preset
from tenuto.models.styletts2.spec import VoiceSpec
from tenuto.models.styletts2.training.kokoro.start import untrained_base

_NO_TRAINING = {"device": "cpu", "rehearse": False, "evaluate_first": False, "quality.share": 0}


def speech_model(scratch):
    """Of WavLM's shape."""
    from transformers import WavLMConfig, WavLMModel

    if not (folder := scratch / "wavlm").exists():
        WavLMModel(WavLMConfig()).save_pretrained(folder)
    return str(folder)


def _exported(data, folder, format, **options):
    run = folder.with_name(f"{folder.name}-run")
    tenuto.train(data, run, steps=0, settings=_NO_TRAINING, **options)
    tenuto.export(run, format, folder)
    shutil.rmtree(run)


def _piper(data, folder):
    _exported(data, folder, "piper", model="vits", preset="medium")


def _xtts(data, folder):
    _exported(data, folder, "xtts", model="xtts", preset="v2", stages=["gpt"])


def _styletts2(data, folder):
    sizes = defaults_from_preset("libritts")["architecture"]
    spec = VoiceSpec(architecture=sizes, speech_model=speech_model(folder.parent))
    write_reference(StyleTts2(spec), make_folder(folder), "random")


def _kokoro(data, folder):
    untrained_base(Architecture()).write("kokoro", make_folder(folder), "random")


_WRITERS = {"piper": _piper, "kokoro": _kokoro, "styletts2": _styletts2, "xtts": _xtts}


def make_base(name, data, scratch):
    torch.manual_seed(0)
    _WRITERS[name](data, scratch / name)
