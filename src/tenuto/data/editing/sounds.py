"""The audio of takes and of trimmed clips."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import ArrayLike

from tenuto.audio import activity
from tenuto.audio.decoding import AudioError
from tenuto.audio.files import Samples, Sound, read_sound, write_wav
from tenuto.audio.loudness import levelled
from tenuto.audio.measures import measure
from tenuto.data.faults import audio_faults
from tenuto.data.preparing.cuts import MIN_SECONDS, Span, plan_clips
from tenuto.data.preparing.settings import PrepareSettings
from tenuto.data.settings import DataSettings
from tenuto.errors import InputError
from tenuto.files import replacing_durably

# In dBFS. Speech that peaks at -12 dB, as is usually advised, lies 15 dB above this.
_QUIET = -38
_HIGHEST_RATE = 48_000
_FADE_SECONDS, _SHORTEST_SECONDS = 0.005, 0.2
_ADVICE = {
    "clipped": "Clipped: turn the microphone down, or move back from it.",
    "quiet": "Quiet: turn the microphone up, or move closer to it.",
    "noisy": "Noisy: find a quieter room, or move closer to the microphone.",
    "speechless": "No speech was heard in it.",
    "cut": "Speech reaches its very start or end, so a word may be cut off.",
    "narrow": "Muffled, as from a Bluetooth headset: try another microphone.",
}


@dataclass(frozen=True)
class Verdict:
    """`span` holds the speech. `faults` gives the advice for each, such as clipped or quiet."""

    span: Span
    faults: dict[str, str]


def read_take(path: Path) -> Sound:
    try:
        return read_sound(path, DataSettings().max_seconds)
    except AudioError as error:
        fault = str(error).removeprefix(f"{path} ").partition(". ")[0]
        advice = "Check that the microphone is on" if error.kind == "silent" else "Record it again"
        raise InputError(
            f"The take {'is ' * (error.kind == 'length')}{fault}. {advice}."
        ) from error


def judge_take(take: Sound) -> Verdict:
    measures = measure(take)
    kinds = {kind for _, kind, _ in audio_faults(measures, sample_rate=22_050)}
    if "silent" in kinds:
        raise InputError("The take is silent. Check that the microphone is on and not muted.")
    heard = activity.detect_activity([take.at_rate(activity.SAMPLE_RATE)])
    spans = plan_clips(heard, max_seconds=heard.seconds)
    found = {
        "clipped": "clipped" in kinds,
        "quiet": measures.level < _QUIET,
        "noisy": bool(spans) and "noisy" in kinds,
        "speechless": not spans,
        "cut": bool(spans) and "edge" in kinds,
        "narrow": "upsampled" in kinds,
    }
    faults = {kind: _ADVICE[kind] for kind, holds in found.items() if holds}
    return Verdict(spans[0] if spans else Span(0, measures.seconds), faults)


def write_take(path: Path, take: Sound, span: Span, settings: PrepareSettings) -> None:
    """As loud as the clips of `prepare`, and with as much silence, so that the two can mix."""
    rate = settings.sample_rate or min(take.sample_rate, _HIGHEST_RATE)
    samples = take.at_rate(rate)[round(span.start * rate) : round(span.end * rate)]
    samples = _faded(levelled(samples - samples.mean(), rate, settings.loudness), rate)
    lacking = max(round(MIN_SECONDS * rate) - len(samples), 0)
    with replacing_durably(path) as draft:
        write_wav(draft, np.pad(samples, (0, lacking)), rate)


def write_trimmed(path: Path, sound: Sound, start: float, end: float) -> float:
    """Returns its seconds. Between the fades, samples of up to 24 bits stay as they are."""
    rate, length = sound.sample_rate, len(sound.mono) / sound.sample_rate
    if not 0 <= start <= min(end, length) - _SHORTEST_SECONDS:
        raise InputError(
            f"Keep at least {_SHORTEST_SECONDS} s, between 0 and the clip's end at {length:.2f} s."
        )
    kept = sound.channels[round(start * rate) : round(end * rate)]
    depth = "PCM_24" if (kept * 2**15 % 1).any() else "PCM_16"
    # As whole numbers, since libsndfile scales by one less as it writes than as it reads.
    whole = (_faded(kept, rate).astype(np.float64) * 2**31).clip(-(2**31), 2**31 - 1)
    with replacing_durably(path) as draft:
        draft.write_bytes(_as_wav(whole.astype(np.int32), rate, depth))
    return len(kept) / rate


def playable(samples: Samples, sample_rate: int) -> bytes:
    """[samples] as a WAV file, which every browser plays."""
    return _as_wav(samples.clip(-1, 1), sample_rate, "PCM_16")


def _as_wav(samples: ArrayLike, sample_rate: int, depth: str) -> bytes:
    soundfile.write(packed := io.BytesIO(), samples, sample_rate, depth, format="WAV")
    return packed.getvalue()


def _faded(samples: Samples, rate: int) -> Samples:
    """[samples] or [samples, channels], without a click at either end."""
    steps = np.arange(len(samples), dtype=np.float32)
    gain = np.minimum(np.minimum(steps, steps[::-1]) / np.float32(_FADE_SECONDS * rate), 1)
    faded: Samples = (samples.T * gain).T
    return faded
