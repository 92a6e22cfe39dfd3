import logging
from collections import Counter

import numpy as np
import pytest
import soundfile
import torch

import tenuto
from tenuto.data.corpus import load_corpus
from tenuto.engine import Callback, Portion
from tenuto.errors import InputError
from tenuto.models.xtts.training.caches import Caches, NotCachedError
from tenuto.models.xtts.training.feeds import IGNORED, DecoderFeed, gpt_inputs
from tenuto.models.xtts.training.rules import XttsRules
from tenuto.models.xtts.training.settings import XttsSettings
from tests.models.xtts.models import assert_same_end, cut_back, small_model, train, weights
from tests.support import TEXTS, assert_same_tensors, hum, metrics, summary, write_dataset

NO_DROPOUT = {"architecture": {"dropout": 0}}


def moved(before, after):
    return {name for name in before if not torch.equal(before[name], after[name])}


def test_each_stage_moves_only_its_own_parts(base_run):
    assert summary(base_run)["updates"] == {"dvae": 3, "gpt": 3, "discriminator": 1, "decoder": 1}
    for first, last, parts in [(0, 3, "dvae"), (3, 6, "gpt"), (6, 7, "decoder discriminator")]:
        names = moved(weights(base_run, first), weights(base_run, last))
        assert {name.partition(".")[0] for name in names} == set(parts.split())


def test_a_resumed_run_ends_bit_identical_even_without_its_cache(
    base_run, dataset, tmp_path, monkeypatch
):
    monkeypatch.setenv("TENUTO_CACHE", str(tmp_path / "cache"))
    for step in (1, 4):
        tenuto.train(dataset, run := cut_back(base_run, tmp_path / str(step), step))
        assert_same_end(run, base_run)


def test_a_fine_tune_leaves_the_dvae_and_sets_modes_once_a_stage(base_run, dataset, tmp_path):
    calls, modes = Counter(), {}

    class Watcher(Callback):
        def on_run_start(self, trainer):
            for name, part in trainer.recipe.parts.items():
                part.train = lambda mode, n=name, real=part.train: (calls.update([n]), real(mode))

        def on_step_end(self, trainer, results):
            parts = trainer.recipe.parts.items()
            training = {n for n, part in parts if any(layer.training for layer in part.modules())}
            modes[trainer.progress.step] = training

    run = train(dataset, tmp_path, base=base_run, steps=4, callbacks=[Watcher()])
    game = {"decoder", "discriminator"}
    assert modes == {1: {"gpt"}, 2: {"gpt"}, 3: game, 4: game}
    assert set(calls.values()) == {2}
    assert not [name for name in moved(weights(base_run), weights(run)) if "dvae" in name]


@pytest.mark.parametrize("stage", ["gpt", "decoder"])
def test_accumulation_equals_one_large_batch(base_run, dataset, tmp_path, stage):
    lines = []
    for size in (6, 1):
        settings = {"batch_size": size, "grad_accum_steps": 6 // size, "learning_rate": 1e-4}
        run = tmp_path / str(size)
        train(dataset, run, settings | NO_DROPOUT, base=base_run, stages=[stage], steps=1)
        lines.append({k: v for k, v in metrics(run, "train")[0].items() if "/" in k})
    assert any("norm" in name for name in lines[0])
    assert lines[1] == pytest.approx(lines[0], rel=1e-3)


def test_activation_checkpointing_changes_no_weight(base_run, dataset, tmp_path):
    passes = Counter()

    class Counting(Callback):
        def on_step_start(self, trainer):
            layer = trainer.recipe.parts["gpt"].transformer.layers[0].qkv
            key = trainer.settings.activation_checkpointing
            self.hook = layer.register_forward_hook(lambda *_: passes.update([key]))

        def on_step_end(self, trainer, results):
            self.hook.remove()

    for name, on in {"plain": False, "lean": True}.items():
        asked = {"base": base_run, "stages": ["gpt"], "steps": 1, "callbacks": [Counting()]}
        train(dataset, tmp_path / name, {"activation_checkpointing": on}, **asked)
    assert passes == {False: 1, True: 2}
    assert_same_tensors(weights(tmp_path / "plain"), weights(tmp_path / "lean"))


def test_lora_learns_a_new_language_in_its_adapters_and_text_tables(base_run, tmp_path):
    data = write_dataset(tmp_path / "data", [f"{text} Đi đâu" for text in TEXTS], ["Lan"])
    asked = {"base": base_run, "stages": ["gpt"], "language": "vi"}
    run = train(data, tmp_path / "run", {"lora_rank": 2}, steps=1, **asked)
    train(data, run, steps=2, **asked)
    start, name = weights(run, 0), "gpt.text_embedding.weight"
    layers = {n.split(".")[1 if "text" in n else -1] for n in moved(start, weights(run))}
    assert layers == {"up", "down", "text_embedding", "text_head"}
    known = weights(base_run)[name]
    assert torch.equal(start[name][: len(known)], known)
    assert start[name][len(known) :].std() < 2 * known.std()

    voice = tenuto.load_voice(run)
    assert (voice.model.spec.vocabulary.languages, voice.speakers) == (
        ["en", "vi"],
        ("Lan", "default"),
    )
    name = "gpt.transformer.layers.0.qkv.weight"
    assert not torch.equal(voice.model.state_dict()[name], start[name])
    assert len(voice.say("Đi đâu").samples)


def test_half_precision_and_the_speaker_loss_pass_the_rehearsal(dataset, tmp_path):
    settings = {"precision": "bf16", "rehearse": True, "losses": {"speaker": 1}, "batch_size": 1}
    run = train(dataset, tmp_path, settings | {"order": "simultaneous"}, steps=3)
    assert not summary(run)["skipped"]
    assert 0 <= metrics(run, "train")[-1]["decoder/speaker"] < 2


def test_each_row_masks_the_codes_of_its_own_prompt():
    gpt, codes = small_model().gpt, [np.arange(8), np.arange(6), np.arange(6)]
    heard = [slice(1500, 4000), slice(4096, 6000), None]
    inputs = gpt_inputs(gpt, torch.zeros(3, 1), [np.array([5])] * 3, codes, heard)
    x, stops = IGNORED, [gpt.stop_code] * 4
    assert inputs.code_targets.tolist() == [
        [0, x, x, x, 4, 5, 6, 7, *stops],
        [0, 1, 2, 3, x, x, *stops, x, x],
        [0, 1, 2, 3, 4, 5, *stops, x, x],
    ]
    assert inputs.codes[0, :8].tolist() == list(range(8))


@pytest.fixture
def cached(dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("TENUTO_CACHE", str(tmp_path))
    model, settings = small_model().eval(), XttsSettings(device="cpu", segment_frames=8)
    clips = load_corpus(
        dataset, settings.data, XttsRules(settings, model.spec.vocabulary, {}, False)
    ).clips
    caches = Caches(model, model.dvae, clips)
    return model, clips, caches, DecoderFeed(clips, settings, caches)


@pytest.mark.parametrize(
    ("part", "dropped"),
    [
        ("dvae", {"codes", "latents"}),
        ("gpt", {"latents"}),
        ("speaker_encoder", {"vectors"}),
        ("decoder", set()),
    ],
)
def test_a_cache_is_dropped_when_its_model_changes(cached, tmp_path, part, dropped):
    model, clips, caches, feed = cached
    list(feed.batches(Portion()))
    with torch.no_grad():
        next(getattr(model, part).parameters()).add_(0.01)
    later, missing = Caches(model, model.dvae, clips), set()
    for each in (caches, later):
        for kind in ("codes", "vectors", "latents"):
            getattr(each, kind).follow_weights()
            try:
                getattr(each, kind).get(clips[0], may_compute=False)
            except NotCachedError:
                missing.add((each, kind))
    assert missing == {(each, kind) for each in (caches, later) for kind in dropped}
    assert len(list(tmp_path.rglob("*.npy"))) == len(clips) * (3 - len(dropped))


def test_a_damaged_entry_is_made_again(cached, tmp_path, caplog):
    *_, feed = cached
    before = feed.largest().tensors.latents
    for size, path in enumerate(tmp_path.rglob("*.npy")):
        path.write_bytes(path.read_bytes()[: size * 9])
    assert torch.equal(feed.largest().tensors.latents, before)
    assert "is damaged" in caplog.text


def test_a_decoder_crop_is_the_audio_of_its_frames(cached):
    *_, feed = cached
    batch = feed.largest()
    for clip, start, crop in zip(
        batch.origin.clips, batch.tensors.starts, batch.tensors.waveform, strict=True
    ):
        hertz = 120 + 15 * int(clip.name.removeprefix("c"))
        expected = hum(2, hertz, 24000)[start * 256 :][: 8 * 256]
        np.testing.assert_allclose(crop[64:-64], expected[64:-64], atol=2e-3)


def test_unusable_clips_are_named_before_training(base_run, tmp_path, caplog):
    data = write_dataset(tmp_path / "data", [*TEXTS[:3], "A ☃.", "Too long.", "Junk.", "So " * 300])
    soundfile.write(data / "wavs/c4.wav", hum(2.5), 22050)
    (data / "wavs/c5.wav").write_text("junk")
    reasons = [
        "c3: the vocabulary lacks '☃'",
        "c4: 2.50 s long, over the limit of 1.95",
        "c5",
        "c6",
    ]
    report = tenuto.check(data, base=base_run)
    errors = [problem.message for problem in report.problems if problem.severity == "error"]
    assert [any(reason in error for error in errors) for reason in reasons] == [True] * 4
    with pytest.raises(InputError, match="4 of 7 clips cannot be used") as refusal:
        train(data, tmp_path / "run", base=base_run, steps=2)
    with caplog.at_level(logging.WARNING):
        train(data, tmp_path / "run", {"data.max_left_out": 1}, base=base_run, steps=0)
    assert [r for r in reasons if r not in str(refusal.value) or r not in caplog.text] == []


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"stages": ["decoder", "gpt"]}, "dvae,gpt,decoder, in that order"),
        ({}, {"preset": "v2"}, "Leave out --preset"),
        ({"architecture.layers": 3}, {}, "architecture.layers: the base decides"),
        ({"lora_rank": 4}, {"stages": ["decoder"]}, "adapters learn in the stage gpt"),
        ({}, {"stages": ["decoder"], "language": "de"}, "only gpt can learn a new language"),
        ({"extend_vocabulary": False}, {"language": "de"}, "de is a new language"),
    ],
)
def test_settings_that_cannot_hold_are_refused(
    base_run, dataset, tmp_path, settings, arguments, message
):
    with pytest.raises(InputError, match=message):
        train(dataset, tmp_path, settings, base=base_run, steps=2, **arguments)
