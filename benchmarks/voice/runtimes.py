"""A voice's speech, from the runtime that its users would give it to."""

from pathlib import Path

import numpy as np
import soundfile

from benchmarks.voice import kokoro_runtimes
from benchmarks.voice.judges import tidied


def speech_of(voice, texts):
    return [tidied(samples, rate) for samples, rate in sounds_of(voice, texts)]


def sounds_of(voice, texts):
    """Samples and their rate for each text, each made when it is asked for."""
    kind, colon, files = voice.partition(":")
    if colon and kind in kokoro_runtimes.BY_NAME:
        sounds = kokoro_runtimes.BY_NAME[kind](texts, *files.split(","))
    elif voice.startswith("sherpa:"):
        sounds = _in_sherpa(Path(voice.removeprefix("sherpa:")), texts)
    elif Path(voice).is_dir():
        paths = (Path(voice, f"{number}.wav") for number in range(1, len(texts) + 1))
        sounds = (soundfile.read(path, dtype="float32") for path in paths)
    else:
        sounds = _in_piper(voice, texts)
    return iter(sounds)


def _in_piper(path, texts):
    import onnxruntime
    from piper import PiperVoice

    onnxruntime.set_seed(0)
    voice = PiperVoice.load(path)
    for text in texts:
        samples = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text)])
        yield samples, voice.config.sample_rate


def _in_sherpa(path, texts):
    import sherpa_onnx

    files = sherpa_onnx.OfflineTtsVitsModelConfig(
        model=str(path),
        tokens=str(path.with_name("tokens.txt")),
        data_dir=str(path.with_name("espeak-ng-data")),
    )
    config = sherpa_onnx.OfflineTtsConfig(sherpa_onnx.OfflineTtsModelConfig(vits=files))
    runtime = sherpa_onnx.OfflineTts(config)
    for text in texts:
        spoken = runtime.generate(text)
        yield np.array(spoken.samples), spoken.sample_rate
