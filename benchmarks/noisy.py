"""Copy a reader with a fan and mains hum behind the speech, as in a kitchen.

    python -m benchmarks.noisy READER OUT [--below 15] [--fan pink] [--mains 50]

Only the clips in `train/` get noise. Train on OUT with `benchmarks.fine_tuning`, and give that
`--judge READER`, so that the voice is compared with the clean recordings.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import soundfile

# The amplitude at each frequency.
FANS = {
    "white": np.ones_like,
    "pink": lambda hertz: np.maximum(hertz, 20) ** -0.5,
    "brown": lambda hertz: 1 / np.maximum(hertz, 40),
    "low": lambda hertz: (1 + (hertz / 800) ** 4) ** -0.5,
}
_HARMONICS, _HUM_SHARE = 8, 1 / 3


def with_noise(speech, rate, below, generator, fan="pink", mains=50):
    """The noise's RMS is `below` dB under that of the whole clip. Either part may be None."""
    noise = np.zeros(len(speech))
    if fan:
        shape = FANS[fan](np.fft.rfftfreq(len(speech), 1 / rate))
        white = np.fft.rfft(generator.standard_normal(len(speech)))
        rush = np.fft.irfft(white * shape, len(speech))
        noise += rush / rush.std() * (1 - _HUM_SHARE) ** 0.5
    if mains:
        # The grid is never quite on its frequency.
        turns = (mains + generator.uniform(-0.05, 0.05)) * np.arange(len(speech)) / rate
        orders = range(1, _HARMONICS + 1)
        hum = sum(np.sin(2 * np.pi * (n * turns + generator.random())) / n for n in orders)
        noise += hum / hum.std() * _HUM_SHARE**0.5
    return (speech + noise * speech.std() / noise.std() * 10 ** (-below / 20)).astype(np.float32)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("reader", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--below", type=float, default=15, help="in dB")
    parser.add_argument("--fan", choices=FANS, default="pink")
    parser.add_argument("--mains", type=float, default=50, help="in hertz; 0 for no hum")
    options = parser.parse_args()
    source, target = options.reader / "train", options.out / "train"
    (target / "wavs").mkdir(parents=True)
    shutil.copyfile(source / "metadata.csv", target / "metadata.csv")
    generator = np.random.default_rng(0)
    for path in sorted((source / "wavs").iterdir()):
        channels, rate = soundfile.read(path, always_2d=True)
        speech = channels.mean(1)
        noisy = with_noise(speech, rate, options.below, generator, options.fan, options.mains)
        soundfile.write(target / "wavs" / path.name, noisy / max(np.abs(noisy).max(), 1), rate)


if __name__ == "__main__":
    main()
