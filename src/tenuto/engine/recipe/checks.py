"""Checks of a recipe that need no forward pass, made before anything is written."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import product

from tenuto.engine.recipe.declarations import Phase, Recipe, Shared, Stage
from tenuto.engine.recipe.settings import TrainerSettings
from tenuto.errors import InputError, RecipeError, StaleGraphError, listed


def check_recipe(recipe: Recipe, settings: TrainerSettings) -> None:
    if not recipe.stages:
        raise RecipeError("The recipe has no stage. Add one with at least one phase.")
    _require_distinct((stage.name for stage in recipe.stages), "stages")
    _check_optimizers(recipe)
    _check_ownership(recipe)
    declared: list[str] = []
    for name, shared in recipe.shared.items():
        _require_known(shared.parts, recipe.parts, f"Shared value {name!r}", "part")
        _check_inputs(shared, declared, f"Shared value {name!r}", "earlier shared value")
        declared.append(name)
    for stage in recipe.stages:
        _check_stage(recipe, stage)
        if any(phase.steps_itself for phase in stage.phases):
            _check_self_stepping(stage, settings)
    metrics = recipe.evaluation.metrics if recipe.evaluation else ()
    if settings.best_metric is not None and settings.best_metric not in metrics:
        choice = f"Choose from: {', '.join(metrics)}." if metrics else "Nothing is evaluated."
        raise InputError(f"best_metric: {settings.best_metric!r} can never have a value. {choice}")


def _require_known(names: Sequence[str], known: Collection[str], user: str, kind: str) -> None:
    if isinstance(names, str):
        raise RecipeError(f"{user} takes a list of names. Write [{names!r}].")
    _require_distinct(names, f"{kind}s of {user.lower()}")
    for name in names:
        if name not in known:
            raise RecipeError(
                f"{user} names the unknown {kind} {name!r}. Known: {listed(list(known)) or 'none'}."
            )


def _require_distinct(names: Iterable[str], kind: str) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise RecipeError(f"Two {kind} are named {name!r}. Give each a name of its own.")


def _check_inputs(user: Phase | Shared, known: Collection[str], label: str, kind: str) -> None:
    _require_known(user.uses, known, label, kind)
    _require_known(user.reads, known, label, kind)
    if both := set(user.uses) & set(user.reads):
        raise RecipeError(f"{label} has {min(both)!r} in both `uses` and `reads`. Keep one.")


def _check_optimizers(recipe: Recipe) -> None:
    for name, optimizer in recipe.optimizers.items():
        label = f"Optimizer {name!r}"
        _require_known(optimizer.parts, recipe.parts, label, "part")
        _require_known(list(optimizer.rate_factors), optimizer.parts, label, "part")
        if optimizer.schedule_per not in ("step", "epoch"):
            raise RecipeError(f"{label}: schedule_per must be 'step' or 'epoch'.")
        if optimizer.clip_norm is not None and not optimizer.clip_norm > 0:
            raise RecipeError(f"{label}: clip_norm must be above 0, or None for no clipping.")


def _check_ownership(recipe: Recipe) -> None:
    """Each trainable parameter has exactly one owner, and lies in exactly one part."""
    homes: dict[int, str] = {}
    # What an adopted optimizer holds, and leaves out, was decided by the code that built it.
    adopts = any(spec.is_adopted for spec in recipe.optimizers.values())
    for part, module in recipe.parts.items():
        owners = [name for name, spec in recipe.optimizers.items() if part in spec.parts]
        if len(owners) > 1:
            raise RecipeError(f"Part {part!r} belongs to optimizers {listed(owners)}. Keep one.")
        always_frozen = all(part in stage.frozen for stage in recipe.stages)
        for name, parameter in module.named_parameters():
            if not parameter.requires_grad:
                continue
            if not (owners or always_frozen or adopts):
                raise RecipeError(
                    f"No optimizer owns {part}.{name}. Add {part!r} to an optimizer's parts, "
                    "or freeze it in every stage."
                )
            if (home := homes.setdefault(id(parameter), part)) != part:
                raise RecipeError(
                    f"{part}.{name} also lies in part {home!r}. Make it a part of its own."
                )


def _check_stage(recipe: Recipe, stage: Stage) -> None:
    label = f"Stage {stage.name!r}"
    if not stage.phases:
        raise RecipeError(f"{label} has no phase. Add one, or remove the stage.")
    if not stage.share > 0 or (stage.max_steps is not None and stage.max_steps < 1):
        raise RecipeError(f"{label} has no length. Make `share` and `max_steps` positive.")
    if stage.rise_steps < 0:
        raise RecipeError(f"{label} has a negative rise_steps. Give 0 for no rise.")
    if stage.order not in ("alternating", "simultaneous"):
        raise RecipeError(f"{label}: order must be 'alternating' or 'simultaneous'.")
    if stage.until is None and len(recipe.data_of(stage)) == 0:
        raise RecipeError(f"{label} has no batch to train on. Check its data.")
    _require_known(stage.frozen, recipe.parts, label, "part")
    _require_known(stage.eval_mode, recipe.parts, label, "part")
    _require_distinct((phase.name for phase in stage.phases), f"phases of stage {stage.name!r}")
    for phase in stage.phases:
        user = f"Phase {phase.name!r}"
        _require_known(phase.optimizers, recipe.optimizers, user, "optimizer")
        _check_inputs(phase, recipe.shared, user, "shared value")
        if phase.every < 1:
            raise RecipeError(f"{user}: `every` must be at least 1.")
        if any(recipe.optimizers[name].is_adopted for name in phase.optimizers):
            continue
        modules = [recipe.parts[part] for part in recipe.parts_updated(phase, stage)]
        if not any(weight.requires_grad for module in modules for weight in module.parameters()):
            raise RecipeError(
                f"{user} has nothing to update in stage {stage.name!r}. "
                "Unfreeze a part of its optimizers, or remove the phase."
            )
    _check_graphs_stay_fresh(recipe, stage)


def _check_self_stepping(stage: Stage, settings: TrainerSettings) -> None:
    phase, *others = stage.phases
    if others or phase.uses or phase.reads or settings.grad_accum_steps > 1 or settings.rehearse:
        raise RecipeError(
            f"Stage {stage.name!r} has a phase that steps itself. Make it the only phase, give it "
            "no shared values, and set grad_accum_steps=1 and rehearse=false."
        )


def _check_graphs_stay_fresh(recipe: Recipe, stage: Stage) -> None:
    computed: set[str] = set()
    outdated_by: dict[str, tuple[str, str]] = {}
    for turn in stage.turns:
        for phase in turn:
            for value in sorted(recipe.needed_by(phase, with_graph=True) & outdated_by.keys()):
                earlier, part = outdated_by[value]
                raise StaleGraphError(
                    f"In stage {stage.name!r}, phase {phase.name!r} uses the graph of {value!r} "
                    f"after phase {earlier!r} has updated {part!r}, which that graph runs through. "
                    f"Put {phase.name!r} first, take {value!r} detached (`reads`), or make the "
                    "stage's order 'simultaneous'."
                )
            computed |= recipe.needed_by(phase)
        for phase in turn:
            for part, value in product(recipe.parts_updated(phase, stage), computed):
                if part in recipe.shared[value].parts:
                    outdated_by.setdefault(value, (phase.name, part))
