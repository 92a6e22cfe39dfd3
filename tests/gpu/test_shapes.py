"""On a GPU, batches are padded to few distinct shapes, and that changes no loss."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tenuto.data.cache import cached_audio
from tenuto.data.corpus import Clip
from tenuto.engine import Context, Portion
from tenuto.models.vits.networks.revoicer import Predictors, frame_channels
from tenuto.models.vits.networks.source_filter import CEPSTRA
from tenuto.models.vits.training import batch as batches
from tenuto.models.vits.training import rebuilding
from tenuto.models.vits.training.light import LightObjectives, LightObjectivesOnGpu
from tenuto.models.vits.training.objectives import Objectives
from tenuto.models.vits.training.revoicing import batches as excerpts
from tenuto.models.vits.training.revoicing import objectives as revoicing
from tenuto.models.vits.training.revoicing.lessons import Habits
from tenuto.models.vits.training.revoicing.studying import Study
from tenuto.models.vits.training.settings import VitsSettings
from tenuto.models.xtts.networks import gpt as xtts_gpt
from tests.models.vits.models import small_model
from tests.models.xtts.models import small_model as small_xtts

CPU, GPU = torch.device("cpu"), torch.device("mps")


@pytest.fixture
def clips(dataset):
    generator, made = np.random.default_rng(0), []
    for index, path in enumerate(sorted(dataset.glob("wavs/*.wav"))):
        audio, tokens = cached_audio(path, 22050, 30), generator.integers(100, size=17 + index)
        made.append(Clip(path.name, "", None, tokens, audio, audio.samples // 256))
    return made


@pytest.fixture
def round_as_for_a_gpu(monkeypatch):
    # Noise of another shape would be other noise.
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
    real = batches.length_for

    def begin():
        for module in (batches, rebuilding):
            monkeypatch.setattr(module, "length_for", lambda device, length: real(GPU, length))

    return begin


def values(losses):
    return {name: loss.value.item() for name, loss in losses.items()}


def prior_losses(objectives, clips):
    torch.manual_seed(0)
    context = Context(batches.Collator(clips, objectives.model.spec, 64, CPU)(clips), 0)
    found = objectives.prior_losses(context, objectives.reconstruct(context))
    return values(found), [reason for reason, raised in context.flags.items() if raised]


def test_vits_batches_have_few_shapes(clips):
    def shapes(device):
        collate = batches.Collator(clips, small_model().spec, 32, device)
        return {(each.tokens.shape, each.waveform.shape) for each in map(collate, zip(clips))}

    assert (len(shapes(CPU)), len(shapes(GPU))) == (6, 2)


@pytest.mark.parametrize(
    ("on_cpu", "on_gpu", "train_text"),
    [
        (Objectives, Objectives, True),
        (LightObjectives, LightObjectivesOnGpu, True),
        (LightObjectives, LightObjectivesOnGpu, False),
    ],
)
def test_vits_has_the_cpus_losses(clips, round_as_for_a_gpu, on_cpu, on_gpu, train_text):
    model, settings = small_model(), VitsSettings(train_text=train_text)
    expected, _ = prior_losses(on_cpu(model, settings), clips[:2])
    round_as_for_a_gpu()
    objectives = on_gpu(model, settings)
    for _ in ("searched", "kept"):
        assert prior_losses(objectives, clips[:2]) == (pytest.approx(expected, rel=1e-4), [])


def test_a_failed_search_skips_the_update_and_spoils_no_alignment(clips):
    healthy, broken = small_model(), small_model()
    broken.text_encoder.to_prior.bias.data[0] = torch.nan
    objectives = LightObjectivesOnGpu(broken, VitsSettings())

    def flags(model):
        objectives.model = model
        return " ".join(prior_losses(objectives, clips[:1])[1])

    assert "not finite" in flags(broken)
    assert flags(healthy) == "no search has aligned a clip yet"
    objectives.alignments.uses[0] = 3
    assert not flags(healthy)
    objectives.alignments.uses[0] = 9
    assert "not finite" in flags(broken)
    assert not flags(healthy)


def test_the_voices_own_speech_leaves_its_padding_behind(clips, round_as_for_a_gpu):
    def first_batch():
        speech = rebuilding.OwnSpeech(small_model(), [clips[0].tokens.tolist() * 4], 12, 0)
        return next(speech.batches(Portion()))

    plain = first_batch()
    round_as_for_a_gpu()
    rounded = first_batch()
    assert (plain.durations.shape, rounded.durations.shape) == ((1, 68), (1, 96))
    assert torch.equal(rounded.durations[:, :68], plain.durations)
    torch.testing.assert_close(rounded.latent, plain.latent, atol=1e-4, rtol=0)


def test_revoice_has_the_cpus_losses(clips):
    spec = small_model(revoicer_channels=16).spec

    class Lessons(SimpleNamespace):
        def __getitem__(self, clip):
            torch.manual_seed(clip.frames)
            frames, tokens = clip.frames, len(clip.tokens)
            return Study(
                torch.randn(frames, frame_channels(spec)).half(),
                100 + 50 * torch.rand(frames),
                torch.rand(frames).round(),
                torch.randn(frames, CEPSTRA),
                torch.randn(tokens, spec.architecture.hidden_channels),
                torch.tensor([1] * (tokens - 1) + [frames - tokens + 1]),
                1 + torch.rand(tokens),
            )

    one = torch.ones(1)
    habits = Habits(one, 120 * one, one, torch.zeros(1, CEPSTRA), torch.ones(CEPSTRA))
    plain, rounded = (
        excerpts.Collator(Lessons(habits=habits), spec, device).whole(clips[:2])
        for device in (CPU, GPU)
    )
    assert (plain.tokens.shape, rounded.tokens.shape) == ((2, 18), (2, 32))
    assert plain.frames.shape[1] < rounded.frames.shape[1]
    predictors = Predictors(spec).eval()
    expected = values(revoicing.losses(predictors, plain))
    assert values(revoicing.losses(predictors, rounded)) == pytest.approx(expected, rel=1e-5)


def test_the_gpt_sees_a_rounded_length_and_gives_the_same(monkeypatch):
    gpt, lengths = small_xtts().gpt.eval(), []
    gpt.transformer.register_forward_hook(lambda _, given, out: lengths.append(out.shape[1]))
    tokens, codes = torch.randint(10, (2, 7)), torch.randint(30, (2, 11))
    inputs = torch.randn(2, 32, 32), tokens, torch.tensor([7, 4]), codes
    expected, real = gpt(*inputs), xtts_gpt._padding_for
    monkeypatch.setattr(xtts_gpt, "_padding_for", lambda device, length: real(GPU, length))
    torch.testing.assert_close(gpt(*inputs), expected)
    assert lengths == [53, 64]
