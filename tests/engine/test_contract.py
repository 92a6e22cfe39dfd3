from dataclasses import replace

import pytest
import torch
from torch import nn

from tenuto.engine import Evaluation, Loss, Optimizer, Shared
from tenuto.errors import InputError, RecipeError
from tests.engine.toys import SGD, fit, gan, sequences, slope


def with_stage(recipe, **changes):
    return replace(recipe, stages=[replace(recipe.stages[0], **changes)])


def with_last_phase(recipe, **changes):
    *others, last = recipe.stages[0].phases
    return with_stage(recipe, phases=[*others, replace(last, **changes)])


def with_optimizer(recipe, name, optimizer):
    return replace(recipe, optimizers={**recipe.optimizers, name: optimizer})


MISTAKES = {
    "No optimizer owns extra": lambda r: replace(r, parts={**r.parts, "extra": nn.Linear(1, 1)}),
    "belongs to optimizers": lambda r: with_optimizer(r, "more", Optimizer(["critic"], SGD)),
    "also lies in part": lambda r: with_optimizer(
        replace(r, parts={**r.parts, "head": r.parts["critic"][0]}),
        "head",
        Optimizer(["head"], SGD),
    ),
    "built on other parameters": lambda r: with_optimizer(
        r, "critic", Optimizer(["critic"], lambda _: SGD(r.parts["generator"].parameters()))
    ),
    "negative rise_steps": lambda r: with_stage(r, rise_steps=-1),
    "unknown optimizer 'nope'": lambda r: with_last_phase(r, optimizers=["nope"]),
    "takes a list of names": lambda r: with_last_phase(r, optimizers="generator"),
    "unknown shared value": lambda r: with_last_phase(r, uses=["nope"]),
    "is not declared here": lambda r: with_last_phase(r, uses=[]),
    "depend on no weight": lambda r: with_last_phase(r, uses=[], reads=["fake"]),
    "Two phases": lambda r: with_last_phase(r, name="critic"),
    "Two stages": lambda r: replace(r, stages=[*r.stages, *r.stages]),
    "nothing to update": lambda r: with_stage(r, frozen=["critic"]),
    "no batch": lambda r: replace(r, data=[]),
    "runs 'generator'": lambda r: replace(r, shared={"fake": Shared(r.shared["fake"].compute, [])}),
    "must be a scalar": lambda r: with_last_phase(r, loss=lambda c: {"x": c["fake"]}),
    "must return named losses": lambda r: with_last_phase(r, loss=lambda c: c["fake"].sum()),
    "per 'words'": lambda r: with_last_phase(
        r, loss=lambda c: {"x": Loss(c["fake"].sum(), per="words")}
    ),
    "returned 'distance'": lambda r: replace(r, evaluation=replace(r.evaluation, metrics=["x"])),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_broken_recipe_is_named(tmp_path, message):
    with pytest.raises(RecipeError, match=message):
        fit(MISTAKES[message](gan(sequences([2]))), tmp_path, steps=2)


def test_every_run_needs_a_budget(tmp_path):
    with pytest.raises(InputError, match="no budget"):
        fit(slope(), tmp_path)
    with pytest.raises(ValueError, match="finite"):
        fit(slope(), tmp_path, minutes=float("inf"))


@pytest.mark.parametrize("evaluation", [None, Evaluation([torch.ones(1)], lambda _: {}, ["mel"])])
def test_a_best_metric_that_can_never_exist_is_refused_at_the_start(tmp_path, evaluation):
    with pytest.raises(InputError, match="'avg_loss_1' can never have a value"):
        fit(
            replace(slope(), evaluation=evaluation),
            tmp_path / "run",
            steps=1,
            best_metric="avg_loss_1",
        )
    assert not (tmp_path / "run").exists()


def test_data_that_cannot_be_read_twice_does_not_spin_forever(tmp_path):
    class Once:
        batches = iter([torch.ones(1)])

        def __len__(self):
            return 1

        def __iter__(self):
            return self.batches

    with pytest.raises(RecipeError, match="re-iterable"):
        fit(replace(slope(), data=Once()), tmp_path, steps=3)
