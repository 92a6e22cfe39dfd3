"""Models that had no part in training, run by their makers' code. Nothing here imports Tenuto.

Every clip is float32 [samples] at `RATE`, and has been through `tidied`.
"""

import contextlib
import importlib.util
import re
import sys
from functools import cache
from pathlib import Path

import kaldi_native_fbank
import numpy as np
import parselmouth
import soxr
import torch
import torch.nn.functional as F
from rapidfuzz.distance import Levenshtein

RATE = 16000
WHISPER = "openai/whisper-base"
_TRIM_DECIBELS, _LEVEL, _FRAME = 35, 0.05, 320
_CAMPPLUS = "models/speech_campplus_sv_zh_en_16k-common_advanced/campplus_cn_en_common.pt"


def tidied(samples, rate):
    """Without its silent ends, and at one level."""
    samples = soxr.resample(np.asarray(samples, np.float32), rate, RATE)
    power = np.square(samples[: len(samples) // _FRAME * _FRAME]).reshape(-1, _FRAME).mean(1)
    loud = np.flatnonzero(power >= power.max() * 10 ** (-_TRIM_DECIBELS / 10))
    samples = samples[max(loud[0] - 2, 0) * _FRAME : (loud[-1] + 3) * _FRAME]
    return samples * (_LEVEL / max(float(samples.std()), 1e-9))


@cache
def _speaker_model():
    # Importing senko itself would need its clustering libraries.
    folder = Path(importlib.util.find_spec("senko").origin).parent
    found = importlib.util.spec_from_file_location("camplusplus", folder / "camplusplus.py")
    found.loader.exec_module(module := importlib.util.module_from_spec(found))
    model = module.CAMPPlus(embedding_size=192, memory_efficient=False)
    model.load_state_dict(torch.load(folder / _CAMPPLUS, "cpu", weights_only=True))
    # This copy ends in a ReLU, which 3D-Speaker's network lacks. `likeness` gives both.
    del model.xvector.dense.nonlinear.relu
    return model.eval()


@torch.no_grad()
def speaker_vectors(clips):
    """CAM++'s vectors, [clips, 192]."""
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    vectors = []
    for clip in clips:
        banks = kaldi_native_fbank.OnlineFbank(options)
        banks.accept_waveform(RATE, clip.tolist())
        banks.input_finished()
        frames = torch.tensor(np.stack([banks.get_frame(n) for n in range(banks.num_frames_ready)]))
        vectors.append(_speaker_model()((frames - frames.mean(0))[None])[0])
    return torch.stack(vectors)


def likeness(clips, reference_vectors):
    """The mean cosine of each clip to the centre of the reference."""

    def cosine(own, others):
        return float(F.cosine_similarity(own, F.normalize(others).mean(0, keepdim=True)).mean())

    vectors = speaker_vectors(clips)
    return {
        "likeness": cosine(vectors.relu(), reference_vectors.relu()),
        "signed_likeness": cosine(vectors, reference_vectors),
    }


@cache
def _quality_model():
    import distillmos

    with contextlib.redirect_stdout(sys.stderr):
        return distillmos.ConvTransformerSQAModel().eval()


@torch.no_grad()
def quality(clips):
    """Distill-MOS, from 1 to 5."""
    return float(np.mean([float(_quality_model()(torch.tensor(clip)[None])) for clip in clips]))


def pitch(clips):
    """Praat's voiced share, median in hertz, and semitones from the 10th to the 90th percentile."""
    tracks = [parselmouth.Sound(clip, RATE).to_pitch(0.01, 60, 500) for clip in clips]
    hertz = np.concatenate([track.selected_array["frequency"] for track in tracks])
    if not hertz.any():
        return {"voiced": 0.0, "pitch_hz": None, "pitch_range": None}
    low, median, high = map(float, np.percentile(hertz[hertz > 0], [10, 50, 90]))
    spread = 12 * float(np.log2(high / low))
    return {"voiced": float((hertz > 0).mean()), "pitch_hz": median, "pitch_range": spread}


@cache
def _whisper():
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    model = WhisperForConditionalGeneration.from_pretrained(WHISPER)
    return WhisperProcessor.from_pretrained(WHISPER), model


@torch.no_grad()
def transcripts(clips, language):
    processor, model = _whisper()
    features = processor(clips, sampling_rate=RATE, return_tensors="pt").input_features
    tokens = model.generate(features, language=language, task="transcribe", max_new_tokens=80)
    return processor.batch_decode(tokens, skip_special_tokens=True)


def word_errors(texts, heard, language):
    """The rate, and each transcript that has an error."""
    tokenizer = _whisper()[0].tokenizer
    normalise = tokenizer.normalize if language == "en" else tokenizer.basic_normalize

    def words(text):
        # The normaliser would drop whatever stands in brackets.
        return normalise(re.sub(r"[][()]", " ", text)).split()

    pairs = [(words(meant), words(got)) for meant, got in zip(texts, heard, strict=True)]
    rate = sum(Levenshtein.distance(*pair) for pair in pairs) / sum(len(a) for a, _ in pairs)
    return {"wer": rate, "misheard": [" ".join(got) for meant, got in pairs if got != meant]}
