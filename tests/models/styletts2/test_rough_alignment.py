import torch

from tenuto.models.styletts2.symbols import REFERENCE_SYMBOLS
from tenuto.models.styletts2.training.rough_alignment import class_levels, rough_durations

# Levels of the lower and the upper half of the mel bins.
SOUNDS = {"$": (-2.0, -2.0), "a": (1.0, 0.0), "s": (-0.5, 0.8), "t": (-0.7, -0.3)}


def test_uneven_sounds_are_found_alone_and_in_a_padded_batch():
    clips = [("$asatsa$", [6, 9, 4, 12, 3, 10, 5, 7]), ("$sa$", [4, 9, 5, 4])]
    mel, tokens = torch.zeros(2, 80, 112), torch.zeros(2, 8, dtype=torch.long)
    for row, (text, durations) in enumerate(clips):
        bands = torch.tensor([SOUNDS[sound] for sound in text]).repeat_interleave(40, 1)
        frames = bands.repeat_interleave(2 * torch.tensor(durations), 0).T
        mel[row, :, : frames.shape[1]] = frames
        tokens[row, : len(text)] = torch.tensor([REFERENCE_SYMBOLS.get(sound, 0) for sound in text])
    levels = class_levels(REFERENCE_SYMBOLS, 178)[tokens]
    found = rough_durations(mel, torch.tensor([56, 22]), levels, torch.tensor([8, 4]))
    assert found.tolist() == [clips[0][1], clips[1][1] + [0] * 4]
