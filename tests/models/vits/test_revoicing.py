"""The default fine-tuning recipe, on a small base and on clips that hum."""

import shutil

import numpy as np
import pytest
import soundfile
import torch

import tenuto
from tenuto.audio.contour import track_contour
from tenuto.engine import Checkpoint
from tenuto.errors import InputError
from tenuto.models.clips import affordable
from tenuto.models.vits.training import methods
from tenuto.models.vits.training.methods import first_settings
from tenuto.models.vits.training.revoicing import lessons, recipe
from tenuto.models.vits.training.revoicing.recipe import batch_size_for
from tenuto.models.vits.training.settings import VitsSettings
from tenuto.models.vits.voice import VitsVoice
from tests.models.vits.models import quiet_speech, small_model
from tests.models.vits.runtimes import in_piper, in_sherpa
from tests.models.vits.test_convert import LETTERS
from tests.models.vits.test_harmonics import with_source
from tests.models.vits.test_training import changed_parts, config
from tests.support import QUICK, TEXTS, assert_same_tensors, hum, metrics, write_dataset

SMALL = QUICK | {"architecture.revoicer_channels": 32, "keep_checkpoints": 9}
TEXT = "Good morning, everyone."


@pytest.fixture(scope="module")
def run(tiny_export, tmp_path_factory):
    """Of a low speaker at 100 Hz, and a high one at 240."""
    folder = tmp_path_factory.mktemp("revoiced")
    data = write_dataset(folder / "data", speakers=["Low", "High"])
    for index in range(6):
        soundfile.write(data / f"wavs/c{index}.wav", hum(1, (100, 240)[index % 2] + index), 22050)
    settings = SMALL | {"rehearse": True, "rise_steps": 0}
    tenuto.train(data, folder / "run", base=tiny_export, steps=60, settings=settings)
    return folder / "run"


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    return tenuto.export(run, "piper", tmp_path_factory.mktemp("export"))


def median_hz(samples):
    hertz = track_contour(torch.as_tensor(samples), 22050, 256, 60, 600)
    return float(hertz[hertz > 0].median())


def test_each_speaker_gets_their_own_pitch_and_the_recordings_length(run):
    voice = tenuto.load_voice(run)
    assert voice.speakers == ("Low", "High")
    for speaker, hertz in (("Low", 102), ("High", 243)):
        assert median_hz(voice.say(TEXT, speaker=speaker).samples) == pytest.approx(hertz, rel=0.04)
    seconds = [len(np.trim_zeros(voice.say(text).samples)) / 22050 for text in TEXTS]
    assert 0.75 < np.mean(seconds) < 1.1
    first, *_, last = (line["validation/envelope"] for line in metrics(run, "evaluation"))
    assert last < 0.9 * first


def test_the_base_never_changes_and_speaks_until_the_revoicer_is_warm(run, tiny_export):
    assert config(run)["stages"] == ["warm_up", "train"]
    assert changed_parts(run, 0, 9) == {"learner"}
    assert changed_parts(run, 9, 60) == {"learner", "revoicer"}
    early = tenuto.load_voice(run / "checkpoints/step-9").model
    assert early.spec.architecture.revoicer_channels == 0
    base = tenuto.load_voice(tiny_export).model
    torch.testing.assert_close(quiet_speech(early), quiet_speech(base))


def test_piper_and_sherpa_speak_the_export_and_coqui_is_refused(run, exported, tmp_path):
    speech = quiet_speech(tenuto.load_voice(run).model, TEXT, speaker=1)
    assert speech.abs().max() > 0.05
    np.testing.assert_allclose(in_piper(exported, TEXT, 1), speech, atol=1e-3)
    np.testing.assert_allclose(in_sherpa(exported, TEXT, 1), speech, atol=1e-3)
    read_back = tenuto.load_voice(exported).model
    assert not hasattr(read_back, "decoder")
    torch.testing.assert_close(quiet_speech(read_back, TEXT, 1), speech, atol=1e-3, rtol=0)
    with pytest.raises(InputError, match=r"no place for this voice's revoicer.*recipe=light"):
        tenuto.export(run, "coqui", tmp_path)


def test_the_detail_of_clips_that_prepare_cleaned_is_stretched_less(run, tiny_export, tmp_path):
    shutil.copytree(write_dataset(data := tmp_path / "data") / "wavs", data / "originals")
    tenuto.train(data, tmp_path / "run", base=tiny_export, steps=4, settings=SMALL)
    clean, cleaned = (tenuto.load_voice(each).model.revoicer for each in (run, tmp_path / "run"))
    assert float(cleaned.contrast.max()) == pytest.approx(1.8)
    assert clean.contrast.max() > 2


def test_every_sampling_setting_has_its_effect(run):
    def said(seed=0, **given):
        settings = {"noise": 0, "duration_noise": 0} | given
        return np.trim_zeros(tenuto.say(run, TEXT, seed=seed, settings=settings).samples)

    assert np.array_equal(said(), said(seed=1))
    assert len(said(length_scale=2)) == pytest.approx(2 * len(said()), rel=0.1)
    for name in ("noise", "duration_noise"):
        assert not np.array_equal(said(**{name: 1}), said(seed=1, **{name: 1}))


def test_padding_does_not_reach_the_shorter_text(run):
    model = tenuto.load_voice(run).model
    tokens, scales = torch.randint(4, 40, (2, 30)), torch.tensor([0.0, 1, 0])
    with torch.no_grad():
        both = model(tokens, torch.tensor([12, 30]), scales, torch.tensor([0, 1])).waveform[0]
        alone = model(tokens[:1, :12], torch.tensor([12]), scales, torch.tensor([0])).waveform[0]
    end = int(alone.nonzero().max()) + 1
    torch.testing.assert_close(both[: end - 512], alone[: end - 512], atol=1e-3, rtol=0)
    assert not both[end:].any()


def test_a_loud_sentence_is_turned_down_and_not_clipped(run):
    model = tenuto.load_voice(run).model
    usual = quiet_speech(model, TEXT)
    model.revoicer.usual_envelope[:, 0] += 3
    loud = quiet_speech(model, TEXT)
    torch.testing.assert_close(loud, usual / usual.abs().max(), atol=0.02, rtol=0)


def test_a_sentence_ends_in_a_rest_since_piper_adds_none(run):
    model = tenuto.load_voice(run).model
    spoken = model.speak(range(4, 20), 0, model.spec.sampling)
    samples = spoken.waveform[0].numpy()
    assert len(samples) - len(np.trim_zeros(samples, "b")) == pytest.approx(22050 / 4, abs=256)
    assert spoken.durations.sum() * 256 == len(samples)


@pytest.mark.parametrize("start", ["run", "exported"])
def test_a_revoiced_voice_trains_on_from_its_weights(request, run, dataset, tmp_path, start):
    base = request.getfixturevalue(start)
    tenuto.train(dataset, tmp_path / "new", base=base, steps=2, settings=SMALL)
    name = "filter.blocks.0.widen.weight"
    began = Checkpoint(tmp_path / "new/checkpoints/step-0").weights()[f"learner.{name}"]
    assert torch.equal(began, Checkpoint.latest(run).weights()[f"revoicer.predictors.{name}"])
    voice = tenuto.load_voice(tmp_path / "new")
    assert voice.speakers == ("default",)
    assert 150 <= voice.model.revoicer.usual_hz <= 181
    with pytest.raises(InputError, match="speaks through a revoicer"):
        tenuto.train(dataset, tmp_path / "x", base=base, settings={"recipe": "light"})


def test_a_base_with_harmonics_or_without_a_symbol_is_revoiced(tmp_path):
    base = VitsVoice(with_source(front_end=LETTERS)).write("piper", tmp_path, "x")
    data, run = write_dataset(tmp_path / "data", ["Señor!"] * 4), tmp_path / "run"
    tenuto.train(data, run, base=base, steps=3, settings=SMALL | {"weight_decay": 0})
    (row,) = tenuto.load_voice(run).model.spec.front_end.symbols["ñ"]
    steps = (Checkpoint(run / f"checkpoints/step-{n}").weights() for n in (0, 3))
    assert not torch.equal(*(each["revoicer.predictors.symbols.weight"][row] for each in steps))
    assert len(tenuto.say(tenuto.export(run, "piper", tmp_path / "out"), "Señor!").samples) > 0


def test_a_second_run_studies_nothing_and_an_emptied_cache_changes_nothing(
    dataset, tiny_export, tmp_path, monkeypatch
):
    monkeypatch.setenv("TENUTO_CACHE", str(tmp_path / "cache"))
    options = {"base": tiny_export, "settings": SMALL}
    tenuto.train(dataset, tmp_path / "a", steps=3, **options)
    with monkeypatch.context() as warm:
        warm.delattr(lessons.Lessons, "_study")
        tenuto.train(dataset, tmp_path / "b", steps=3, **options)
        tenuto.train(dataset, tmp_path / "b", steps=5, **options)
    shutil.rmtree(tmp_path / "cache")
    tenuto.train(dataset, tmp_path / "a", steps=5, **options)
    assert_same_tensors(*(Checkpoint.latest(tmp_path / name).weights() for name in "ab"))
    monkeypatch.delattr(lessons, "hear_the_base")
    tenuto.train(write_dataset(tmp_path / "other", TEXTS[:4]), tmp_path / "c", steps=2, **options)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_and_micro_batches_train(dataset, tiny_export, tmp_path, precision):
    settings = SMALL | {"precision": precision, "micro_batch_size": 1}
    progress = tenuto.train(dataset, tmp_path, base=tiny_export, steps=12, settings=settings)
    assert progress.updates["revoice"] >= 5
    assert np.isfinite(tenuto.say(tmp_path, TEXT).samples).all()


@pytest.mark.parametrize(
    ("has_bf16", "given", "stored", "chosen"),
    [
        (True, {}, None, "bf16"),
        (False, {}, None, "fp32"),
        (True, {"precision": "fp32"}, None, "fp32"),
        (True, {"recipe": "light"}, None, "fp32"),
        (True, {}, {"precision": "fp32"}, "fp32"),
        (False, {}, {"precision": "bf16"}, "fp32"),
    ],
)
def test_a_cpu_takes_bf16_only_where_it_is_faster(monkeypatch, has_bf16, given, stored, chosen):
    monkeypatch.setattr("tenuto.models.planning.cpu_has_bf16", lambda: has_bf16)
    hardware = {"device": "cpu", "precision": "fp32"} | (stored or {})
    settings = first_settings(small_model(), hardware | given)
    assert methods.with_fastest_precision(settings, given, stored).precision == chosen


def test_minutes_end_early_on_learned_clips_and_steps_do_not(
    dataset, tiny_export, tmp_path, monkeypatch
):
    for name, value in (("_MOST_WARM_UP_STEPS", 2), ("_MOST_EPOCHS", 0), ("_FEWEST_STEPS", 3)):
        monkeypatch.setattr(recipe, name, value)
    assert tenuto.train(dataset, tmp_path, base=tiny_export, minutes=99, settings=SMALL).step == 5
    assert tenuto.train(dataset, tmp_path, steps=9).step == 9


def test_only_a_short_text_is_read_in_company(run):
    model = tenuto.load_voice(run).model
    for length, is_alone in ((9, False), (200, True)):
        tokens, mask = torch.randint(4, 40, (1, length)), torch.ones(1, 1, length)
        read = model.revoicer.read(model.text_encoder, tokens, mask).hidden
        assert torch.allclose(read, model.text_encoder(tokens, mask).hidden, atol=1e-4) == is_alone


def test_a_short_run_says_how_much_of_many_hours_it_takes(caplog):
    clip = type("Clip", (), {"frames": 861, "speaker": "many"})
    clips = [type("Clip", (clip,), {"speaker": "rare"})(), *(clip() for _ in range(3000))]
    taken = affordable(clips, 60, 22050 / 256)
    assert len(taken) == pytest.approx(360, abs=3)
    assert clips[0] in taken
    assert f"has time for {len(taken)} of the 3001 clips" in caplog.text
    assert affordable(clips, None, 22050 / 256) == clips


def test_a_resume_with_other_minutes_keeps_the_clips_that_it_studied(
    dataset, tiny_export, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(recipe, "_MINUTES_HEARD_A_MINUTE", 0.001)
    monkeypatch.setattr(recipe, "_FEWEST_MINUTES_HEARD", 0)
    for steps, minutes in ((2, 30), (3, 300)):
        caplog.clear()
        tenuto.train(
            dataset, tmp_path, base=tiny_export, steps=steps, minutes=minutes, settings=SMALL
        )
        assert "has time for 3 of the 6 clips" in caplog.text


@pytest.mark.parametrize(
    ("given", "chosen"),
    [
        ({}, "revoice"),
        ({"device": "cuda", "steps": 90_000}, "revoice"),
        ({"architecture": {"harmonics": 0}, "train_text": False}, "revoice"),
        ({"train_text": True}, "light"),
        ({"losses": {"kl": 2}}, "light"),
        ({"stages": ["rebuild"]}, "light"),
        ({"recipe": "full"}, "full"),
    ],
)
def test_every_device_gets_one_recipe_unless_a_setting_needs_another(given, chosen, caplog):
    assert first_settings(small_model(), given).recipe == chosen
    assert ("Taking recipe=light" in caplog.text) == (chosen == "light")


def test_a_setting_without_effect_is_refused(run):
    with pytest.raises(InputError, match="match_pace: recipe=revoice has no such setting"):
        first_settings(small_model(), {"recipe": "revoice", "match_pace": False})
    with pytest.raises(InputError, match="revoicer_channels: recipe=revoice needs"):
        first_settings(None, {"architecture": {"revoicer_channels": 8}})
    with pytest.raises(InputError, match="recipe=revoice needs a trained base"):
        first_settings(None, {"recipe": "revoice"})
    with pytest.raises(InputError, match=r"losses\.mel: recipe=revoice has no such setting"):
        tenuto.train(run.parent / "data", run, settings={"losses.mel": 1})


@pytest.mark.parametrize(
    ("default", "speech_minutes", "run_minutes", "size"),
    [(48, 5, 15, 12), (48, 31, 15, 24), (48, 600, 15, 48), (48, 600, 5, 12), (12, 600, 15, 12)],
)
def test_only_much_speech_gets_a_gpus_large_batch(default, speech_minutes, run_minutes, size):
    settings = VitsSettings(batch_size=default, minutes=run_minutes)
    assert batch_size_for(settings, speech_minutes * 60 * 22050 / 256) == size
