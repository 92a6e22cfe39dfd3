"""Score a voice with models that had no part in training it. Prints one JSON object.

It runs in the peers' environment (`make peers`) and does not import Tenuto:

    .venv-peers/bin/python benchmarks/judge.py VOICE.onnx [--target WAVS]

Piper's runtime speaks the sentences of `unseen_sentences.txt`. For a voice of another kind, give a
folder of WAV files that say the first of them, in order. whisper-base gives the word error rate,
pYIN the voiced share and median pitch, and Resemblyzer the likeness to the target's clips.
`speaking_seconds` leaves out the pauses.
"""

import argparse
import json
from pathlib import Path

import jiwer
import librosa
import numpy as np
import onnxruntime
import torch
from piper import PiperVoice
from resemblyzer import VoiceEncoder, preprocess_wav
from transformers import WhisperForConditionalGeneration, WhisperProcessor

RATE = 16000
WHISPER = "openai/whisper-base"
MOST_TARGET_CLIPS = 20


def speak(path, sentences):
    onnxruntime.set_seed(0)
    voice = PiperVoice.load(path)
    for sentence in sentences:
        samples = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(sentence)])
        yield librosa.resample(samples, orig_sr=voice.config.sample_rate, target_sr=RATE)


def recordings(folder, most):
    return [librosa.load(path, sr=RATE)[0] for path in sorted(folder.glob("*.wav"))[:most]]


def word_error_rate(clips, sentences):
    processor = WhisperProcessor.from_pretrained(WHISPER)
    model = WhisperForConditionalGeneration.from_pretrained(WHISPER)
    features = processor(clips, sampling_rate=RATE, return_tensors="pt").input_features
    with torch.no_grad():
        tokens = model.generate(features, language="en", task="transcribe", max_new_tokens=60)
    heard = processor.batch_decode(tokens, skip_special_tokens=True)
    normalise = processor.tokenizer.normalize
    return jiwer.wer(list(map(normalise, sentences)), list(map(normalise, heard)))


def pitch(clips):
    tracks = [
        librosa.pyin(c, fmin=60, fmax=500, sr=RATE, frame_length=1024, resolution=0.25)
        for c in clips
    ]
    hertz = np.concatenate([track[0] for track in tracks])
    voiced = hertz[np.isfinite(hertz)]
    return len(voiced) / len(hertz), float(np.median(voiced)) if len(voiced) else None


def likeness(clips, others):
    encoder = VoiceEncoder("cpu", verbose=False)
    first, second = (encoder.embed_speaker(list(map(preprocess_wav, c))) for c in (clips, others))
    return float(first @ second)


def speaking_seconds(clips):
    return sum(np.diff(librosa.effects.split(clip, top_db=30)).sum() for clip in clips) / RATE


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("voice", type=Path)
    parser.add_argument("--target", type=Path, help="a folder of the target speaker's WAV files")
    parser.add_argument("--sentences", type=int, help="how many to judge; default: all")
    parser.add_argument("--no-wer", action="store_true")
    parser.add_argument("--no-pitch", action="store_true")
    arguments = parser.parse_args()
    sentences = Path(__file__).with_name("unseen_sentences.txt").read_text().splitlines()
    sentences = sentences[: arguments.sentences]
    if arguments.voice.is_dir():
        clips = recordings(arguments.voice, len(sentences))
    else:
        clips = list(speak(arguments.voice, sentences))
    scores = {"speaking_seconds": speaking_seconds(clips)}
    if not arguments.no_pitch:
        scores["voiced"], scores["pitch_hz"] = pitch(clips)
    if not arguments.no_wer:
        scores["wer"] = word_error_rate(clips, sentences[: len(clips)])
    if arguments.target:
        scores["likeness"] = likeness(clips, recordings(arguments.target, MOST_TARGET_CLIPS))
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
