import shutil
import weakref
from dataclasses import replace
from functools import partial

import pytest
import torch

from tenuto.engine import Callback, Phase, Stage
from tenuto.errors import InputError, RecipeError, StaleGraphError, TrainingFailedError
from tests.engine.test_accumulation import by_hand
from tests.engine.test_resume import two_stages
from tests.engine.test_trainer import Recorder
from tests.engine.toys import fit, gan, joined, sequences, slope, weights
from tests.support import assert_same_tensors


def with_last_stage(recipe, *phases, **options):
    return replace(recipe, stages=[*recipe.stages, Stage("joint", phases, **options)])


def refused(recipe, run, error, message, **settings):
    recorder = Recorder()
    with pytest.raises(error, match=message):
        fit(recipe, run, [recorder], **{"epochs": 20, "rehearse": True} | settings)
    assert recorder.events == []
    assert list((run / "checkpoints").iterdir()) == []


def test_only_a_recipe_that_compiles_has_a_slow_step_timed_again(tmp_path, monkeypatch):
    monkeypatch.setattr("tenuto.engine.loop.rehearsal._QUICK_SECONDS", 0)
    passes = []
    for compiles in (False, True):
        recipe = replace(slope(), compiles=compiles)
        recipe.parts["layer"].weight.register_hook(lambda _, run=compiles: passes.append(run))
        fit(recipe, tmp_path / str(compiles), steps=1, rehearse=True)
    assert passes.count(True) == passes.count(False) + 1


def test_a_rehearsal_changes_nothing_also_on_resume(tmp_path):
    runs = []
    for rehearse in (False, True):
        recorder = Recorder()
        for steps in (6, 12):
            recipe = two_stages([])
            fit(recipe, tmp_path / str(rehearse), [recorder], steps=steps, rehearse=rehearse)
        runs.append((weights(recipe), recorder.events))
    assert_same_tensors(runs[0][0], runs[1][0])
    assert runs[0][1] == runs[1][1]
    log = (tmp_path / "True/train.log").read_text()
    assert all(words in log for words in ("b (critic, generator): about 3 steps", "peak memory"))


@pytest.mark.parametrize("fused", [False, True])
def test_the_crash_on_the_first_step_of_the_last_stage_is_reported_at_once(tmp_path, fused):
    """As StyleTTS 2 had it: both losses are built, the critic steps, then the generator's runs."""
    recipe, held = gan(sequences([2, 3]), build=partial(torch.optim.AdamW, fused=fused)), {}
    generator, critic = recipe.parts.values()

    def slm_critic(context):
        fake = generator(context.batch["noise"])
        held["loss"] = (critic(fake) - 1).square().mean()
        return {"loss": critic(fake.detach()).square().mean()}

    recipe = with_last_stage(
        recipe,
        Phase("slm_critic", slm_critic, ["critic"], every=10),
        Phase("slm_generator", lambda _: {"loss": held["loss"]}, ["generator"]),
    )
    refused(recipe, tmp_path, StaleGraphError, "'joint', phase 'slm_generator' .* 'slm_critic'")


def test_a_crash_on_the_largest_batch_or_on_entry_is_reported(tmp_path):
    recipe = gan(sequences([2, 7, 3]))
    critic = recipe.stages[0].phases[0]
    fragile = replace(critic, loss=lambda c: [critic.loss(c)][len(c.batch["real"]) // 7])
    refused(with_last_stage(recipe, fragile), tmp_path, RecipeError, "stage 'joint' .* IndexError")
    entering = with_last_stage(recipe, critic, on_enter=lambda: 1 / 0)
    refused(entering, tmp_path, RecipeError, "stage 'joint' .* ZeroDivisionError")
    assert "1 / 0" in (tmp_path / "train.log").read_text()


def test_a_broken_evaluation_save_or_export_is_reported(tmp_path):
    class Unsavable:
        state_dict = staticmethod(lambda: {"handle": object()})
        load_state_dict = staticmethod(lambda _: None)

    recipe = gan(sequences([2]))
    evaluation = replace(recipe.evaluation, media=lambda: 1 / 0)
    refused(replace(recipe, evaluation=evaluation), tmp_path, RecipeError, "of the evaluation")
    refused(replace(recipe, state={"x": Unsavable}), tmp_path, RecipeError, "cannot be saved")
    refused(replace(recipe, export=lambda _: 1 / 0), tmp_path, RecipeError, "of the export")


def test_a_phase_that_can_never_update_is_refused_but_a_rare_one_is_not(tmp_path):
    recipe = gan(sequences([3, 2, 2, 1]))
    critic = recipe.stages[0].phases[0]

    def only_on(size):
        loss = lambda c: critic.loss(c) if len(c.batch["real"]) == size else None  # noqa: E731
        return with_last_stage(recipe, replace(critic, name="slm", loss=loss, needs="batch_size 4"))

    refused(only_on(4), tmp_path, InputError, "'slm' of stage 'joint' would never .* batch_size 4")
    assert fit(only_on(1), tmp_path, steps=8, rehearse=True).progress.updates["slm"] == 1


def test_too_little_time_or_disk_is_refused_with_the_setting(tmp_path, monkeypatch):
    refused(slope(), tmp_path, InputError, "minutes: stage 'main' would never", minutes=1e-6)
    refused(slope(), tmp_path, InputError, "checkpoints_gb", checkpoints_gb=1e-6)
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    refused(slope(), tmp_path, InputError, "lower keep_checkpoints")


def short_of_memory(recipe, part, most, sizes):
    def allocate(_, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > most:
            torch.empty(2**60)

    recipe.parts[part].register_forward_pre_hook(allocate)
    return replace(recipe, evaluation=None)


@pytest.mark.parametrize("order", ["alternating", "simultaneous"])
@pytest.mark.parametrize("rehearse", [False, True], ids=["later", "at the start"])
def test_running_out_of_memory_splits_the_batch_and_keeps_its_gradient(tmp_path, order, rehearse):
    batches = sequences([7, 2, 5])
    recipe = short_of_memory(gan(batches, order), "critic", 2, sizes := [])

    class Clear(Callback):
        def on_run_start(self, trainer):
            sizes.clear()

    fit(recipe, tmp_path, [Clear()], epochs=1, rehearse=rehearse)
    torch.testing.assert_close(weights(recipe), by_hand(batches, order), rtol=0, atol=1e-6)
    assert max(sizes) == (2 if rehearse else 7)


def test_running_out_of_memory_in_a_later_phase_repeats_no_update(tmp_path):
    batches = sequences([4, 3])
    recipe = gan(batches)
    critic, generator = recipe.stages[0].phases
    greedy = replace(
        generator, loss=lambda c: torch.empty(2**60) if len(c["fake"]) > 2 else generator.loss(c)
    )
    fit(
        replace(recipe, stages=[Stage("main", [critic, greedy])]),
        tmp_path,
        steps=1,
        grad_accum_steps=2,
    )
    expected = by_hand([joined(batches)], "alternating")
    torch.testing.assert_close(weights(recipe), expected, rtol=0, atol=1e-6)


def test_a_split_frees_the_whole_batchs_graph_and_lasts_once_it_keeps_happening(tmp_path):
    recipe, whole, alive = gan(sequences([4])), [], []
    critic, generator = recipe.stages[0].phases

    def greedy(context):
        if len(context["fake"]) > 2:
            whole.append(weakref.ref(context["fake"]))
            torch.empty(2**60)
        alive.append(whole[-1]() is not None)
        return generator.loss(context)

    stage = Stage("main", [critic, replace(generator, loss=greedy)])
    fit(replace(recipe, stages=[stage]), tmp_path, steps=8)
    assert (len(whole), set(alive)) == (5, {False})


def test_micro_batches_are_sized_to_the_memory_before_any_runs_out(tmp_path):
    batches = sequences([200])
    recipe = short_of_memory(gan(batches), "critic", 999, sizes := [])
    fit(recipe, tmp_path, steps=1, rehearse=True, memory_gb=50e-6)
    assert 5 < max(sizes) < 100
    torch.testing.assert_close(weights(recipe), by_hand(batches, "alternating"), rtol=0, atol=1e-6)


def test_one_item_that_does_not_fit_ends_the_run_clearly(tmp_path):
    with pytest.raises(TrainingFailedError, match="cannot be split further"):
        fit(short_of_memory(gan(sequences([4])), "critic", 0, []), tmp_path, steps=1)
