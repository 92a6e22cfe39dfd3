"""On a GPU, batches are padded to few distinct shapes."""

import numpy as np
import pytest
import torch

from tenuto.data.cache import cached_audio
from tenuto.data.corpus import Clip
from tenuto.engine import Context
from tenuto.models.vits.training import batch as batches
from tenuto.models.vits.training.objectives import Objectives
from tenuto.models.vits.training.settings import VitsSettings
from tests.models.vits.models import small_model


def test_the_padding_leaves_few_shapes_and_changes_no_loss(dataset, monkeypatch):
    model, generator, clips = small_model(), np.random.default_rng(0), []
    for index, path in enumerate(sorted(dataset.glob("wavs/*.wav"))):
        audio, tokens = cached_audio(path, 22050, 30), generator.integers(100, size=17 + index)
        clips.append(Clip(path.name, "", None, tokens, audio, audio.samples // 256))
    plain, rounding = (batches.Collator(clips, model.spec, 32, torch.device("cpu")) for _ in "ab")
    rounding.length_steps = batches.GPU_LENGTH_STEPS

    def shapes(collate):
        return {(each.tokens.shape, each.waveform.shape) for each in map(collate, zip(clips))}

    assert (len(shapes(plain)), len(shapes(rounding))) == (6, 2)

    # Noise of another shape would be other noise.
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
    objectives, losses = Objectives(model, VitsSettings()), []
    for collate in (plain, rounding):
        context = Context(collate(clips[:2]), 0)
        found = objectives.prior_losses(context, objectives.reconstruct(context))
        losses.append({name: loss.value.item() for name, loss in found.items()})
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
