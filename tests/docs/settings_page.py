"""Writes the settings reference from the settings classes: python -m tests.docs.settings_page

A setting's meaning is the docstring under its field. It is read here and not by pydantic, which
would parse the sources at every start of the command line.
"""

import ast
import inspect
import itertools
import json
import textwrap
from functools import cache
from types import SimpleNamespace

from pydantic import BaseModel

from tenuto.audio.spectrogram import AudioFormat
from tenuto.data.preparing.settings import PrepareSettings
from tenuto.data.settings import DataSettings
from tenuto.engine import TrainerSettings
from tenuto.models.settings import QualitySettings, RunSettings, dotted, layered
from tenuto.models.styletts2 import presets as styletts2_presets
from tenuto.models.styletts2 import spec as styletts2_spec
from tenuto.models.styletts2.convert import reference_keys
from tenuto.models.styletts2.settings import StyleTts2Settings
from tenuto.models.styletts2.training.kokoro import schedule as kokoro_schedule
from tenuto.models.styletts2.training.kokoro import settings as kokoro
from tenuto.models.vits import spec as vits_spec
from tenuto.models.vits.training import presets as vits_presets
from tenuto.models.vits.training.methods import first_settings
from tenuto.models.vits.training.settings import VitsSettings
from tenuto.models.xtts import spec as xtts_spec
from tenuto.models.xtts.training import presets as xtts_presets
from tenuto.models.xtts.training.settings import XttsSettings
from tenuto.text.front_end import FrontEnd
from tenuto.workflows.evaluation import _Settings as EvaluateSettings
from tests.support import ROOT

PAGE = ROOT / "docs/reference/settings.md"
COMMAND = "python -m tests.docs.settings_page"

_INTRODUCTION = f"""\
<!-- Generated from the settings classes. Do not edit: run `{COMMAND}`. -->

# Settings

Look here for any setting's meaning, limits and default. [Commands](commands.md#giving-settings)
shows how to give one. A setting that is "fixed" cannot change when a run is
[resumed](runs.md#resuming), and `null` means that a setting is not set.

- `train` and `check` take the settings of [every run](#every-run), and those of
  [VITS](#vits), [StyleTTS 2](#styletts-2), [Kokoro](#kokoro) or [XTTS](#xtts).
- `say` takes other settings for [VITS](#say-with-vits), [StyleTTS 2](#say-with-styletts-2) and
  [XTTS](#say-with-xtts).
- [`prepare`](#prepare) and [`evaluate`](#evaluate) have their own."""

# Groups that their classes do not introduce, or not for a user.
_GROUPS = {
    "data": "How to read the [dataset](datasets.md). Tenuto works out its layout by default.",
    "audio": "The sample rate and the spectrogram's sizes. A base decides all of this.",
    "architecture": "The networks' sizes. A base decides them, except for dropout and the networks "
    "that the run adds.",
    "diffusion": "How style diffusion learns to draw a style for a text.",
    "losses": "The weight of each loss.",
}
# `prepare` and `evaluate` have settings that mean what a run's do.
_NAMESAKES = {
    PrepareSettings: [TrainerSettings],
    EvaluateSettings: [TrainerSettings, QualitySettings],
}
_BOUNDS = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "under",
    "multipleOf": "a multiple of",
}
_KINDS = {
    "integer": "integer",
    "number": "number",
    "string": "text",
    "boolean": "`true` or `false`",
    "null": "`null`",
}


def page():
    sections = [_INTRODUCTION, *_every_run(), *_vits(), *_styletts2()]
    sections += [*_kokoro(), *_xtts(), *_commands()]
    return "\n\n".join(sections) + "\n"


@cache
def _docstrings(kind):
    body = ast.parse(inspect.getsource(kind)).body[0].body
    return {
        field.target.id: after.value.value
        for field, after in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def meaning(kind, name):
    """A subclass that only changes a default keeps its parent's meaning."""
    own = [each for each in kind.__mro__ if each.__module__.startswith("tenuto.")]
    described = map(_docstrings, [*own, *_NAMESAKES.get(kind, ())])
    return next((each[name] for each in described if name in each), "")


def _is_group(field):
    return isinstance(field.default, BaseModel)


def _values(schema):
    """What a JSON schema allows, in words."""
    if "anyOf" in schema:
        return "; or ".join(map(_values, schema["anyOf"]))
    if choices := [schema["const"]] if "const" in schema else schema.get("enum"):
        *first, last = map(_shown, choices)
        return f"{', '.join(first)} or {last}" if first else last
    if items := schema.get("prefixItems"):
        return f"list of {len(items)} ({_values(items[0])})"
    if schema["type"] == "array":
        return f"list ({_values(schema['items'])})"
    bounds = [f"{words} {schema[key]:.10g}" for key, words in _BOUNDS.items() if key in schema]
    return ", ".join([_KINDS[schema["type"]], *bounds])


def _shown(value):
    if isinstance(value, float):
        return f"`{value:.10g}`"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _paragraph(text):
    return textwrap.fill(text, 100, break_on_hyphens=False)


def _table(header, rows):
    lines = [" | ".join(["", *cells, ""]).strip() for cells in [header, *rows]]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def _settings(kind, *, prefix="", without=(), changeable=None, may_be_bare=False):
    """One table. Only a group may have settings that are bare of a meaning."""
    schemas, rows = kind.model_json_schema()["properties"], []
    for name, field in kind.model_fields.items():
        if name in without or _is_group(field):
            continue
        if not (meaning(kind, name) or may_be_bare):
            raise ValueError(f"{kind.__name__}.{name} needs a one-line docstring under its field")
        values = _values(schemas[name])
        row = {
            "Setting": f"`{prefix}{name}`",
            "Meaning": meaning(kind, name),
            "Default": _shown(field.default),
            "Values": values[0].upper() + values[1:],
        }
        if changeable is not None:
            can_change = {prefix + name, prefix.rstrip(".")} & changeable
            row["On resume"] = "Can change" if can_change else "Fixed"
        rows.append(row)
    header = [column for column in rows[0] if any(row[column] for row in rows)]
    return _table(header, [[row[column] for column in header] for row in rows])


def _run_settings(kind, inherited=()):
    yield _settings(kind, without=inherited, changeable=kind.CHANGEABLE)
    for name, field in kind.model_fields.items():
        if _is_group(field) and name not in inherited:
            group = field.annotation
            own = group.__doc__ if name != "architecture" else None
            yield f"### `{name}`"
            yield _paragraph(own or _GROUPS[name])
            yield _settings(
                group,
                prefix=f"{name}.",
                changeable=kind.CHANGEABLE,
                may_be_bare=group not in (DataSettings, QualitySettings),
            )


def _differences(kind, columns):
    """Each setting that some column has otherwise than the tables above give it."""
    usual = dotted(kind().model_dump()) | dotted(RunSettings().model_dump())
    values = [dotted(settings.model_dump()) for settings in columns.values()]
    rows = [
        [f"`{name}`", *(_shown(each[name]) for each in values)]
        for name in usual
        if name not in ("model", "preset") and any(each[name] != usual[name] for each in values)
    ]
    return _table(["Setting", *columns], rows)


def _every_run():
    yield "## Every run"
    yield _paragraph(
        "A run ends as soon as `steps`, `epochs` or `minutes` is used up, and giving any of them "
        "replaces the defaults of all three. Presets and fine-tuning change many of them, "
        "as each model's section shows. `learning_rate` must be under 1. `TrainerSettings`, for "
        "[a model of your own](../guides/own-model.md), has the settings down to `max_rollbacks`, "
        "and no default `best_metric`."
    )
    yield from _run_settings(RunSettings)


def _vits():
    yield "## VITS"
    yield _paragraph(
        "The [VITS reference](vits.md) explains the networks and methods that are named here. "
        "[Presets](#defaults-of-vitss-presets) and "
        "[fine-tuning](#defaults-of-vitss-fine-tuning-methods) change some of the defaults."
    )
    yield from _run_settings(VitsSettings, RunSettings.model_fields)
    yield "### Defaults of VITS's presets"
    yield f"The default preset is `{vits_presets.DEFAULT_PRESET}`."
    presets = {f"`{name}`": first_settings(None, {"preset": name}) for name in vits_presets.PRESETS}
    yield _differences(VitsSettings, presets)

    spec = vits_spec.VoiceSpec(
        audio=AudioFormat(),
        architecture=vits_spec.Architecture(),
        front_end=FrontEnd.default("en-us"),
        embedding_rows=256,
    )
    base = SimpleNamespace(spec=spec, is_revoiced=False, training_parts=())
    asked = {
        "`revoice`": {},
        "`revoice` on a GPU": {"device": "cuda"},
        "`light`": {"recipe": "light"},
        "`full`": {"recipe": "full"},
    }
    yield "### Defaults of VITS's fine-tuning methods"
    yield _paragraph(
        "These are for a base that is a Piper `medium` ONNX file. With a base, `recipe` is "
        "`revoice` by default, which takes bf16 on a CPU that has it. On a GPU, its batch is "
        "smaller for under an hour of speech. `light` turns "
        "`train_text` off, unless the data has new symbols or a new language."
    )
    methods = {
        title: first_settings(base, given).model_copy(update={"device": "auto"})
        for title, given in asked.items()
    }
    yield _differences(VitsSettings, methods)


def _styletts2():
    yield "## StyleTTS 2"
    yield _paragraph(
        "The [StyleTTS 2 reference](styletts2.md) explains the stages that are named here. "
        "[Presets and fine-tuning](#defaults-of-styletts-2s-presets-and-fine-tuning) change some "
        "of the defaults."
    )
    yield from _run_settings(StyleTts2Settings, RunSettings.model_fields)
    diffusion = SimpleNamespace(sigma_data=StyleTts2Settings().diffusion.sigma_data)
    base = SimpleNamespace(spec=styletts2_spec.VoiceSpec(), diffusion=diffusion)
    layers = {
        f"`{n}`": styletts2_presets.defaults_from_preset(n) for n in styletts2_presets._PRESETS
    }
    layers["Fine-tuning"] = styletts2_presets.defaults_from_base(base)
    yield "### Defaults of StyleTTS 2's presets and fine-tuning"
    yield _paragraph(
        f"The default preset is `{styletts2_presets.DEFAULT_PRESET}`. The last column is for a "
        "base of that size. Without a budget, a run lasts `epochs_1st` plus `epochs_2nd`."
    )
    yield _differences(StyleTts2Settings, _resolved(StyleTts2Settings, layers))
    yield "### The original's names"
    yield "The rates `bert_lr` and `ft_lr` become factors on `learning_rate`."
    names = reference_keys.SETTINGS | reference_keys.RATES
    rows = [[f"`{theirs}`", f"`{ours}`"] for theirs, ours in names.items()]
    yield _table(["Key in the original's config", "Setting"], rows)


def _kokoro():
    yield "## Kokoro"
    yield _paragraph(
        "The [Kokoro reference](kokoro.md) explains the stages that are named here. A setting that "
        "none of a run's stages uses is refused. `say` takes `speed`, `noise` and `lexicon`, as "
        "[with StyleTTS 2](#say-with-styletts-2)."
    )
    yield from _run_settings(kokoro.KokoroSettings, RunSettings.model_fields)
    yield "### Defaults of Kokoro"
    yield _paragraph(
        f"Without a budget, a run takes {kokoro_schedule.MINUTES_FOR_THE_WEIGHTS} minutes, or "
        f"{kokoro_schedule.MINUTES_FOR_A_PACK} with `--stages pack`. It takes bf16 on a CPU that "
        "has it."
    )
    layers = {"On a CPU": {}, "On a GPU": kokoro.ON_A_GPU, "`tiny`": kokoro.PRESETS["tiny"]}
    yield _differences(kokoro.KokoroSettings, _resolved(kokoro.KokoroSettings, layers))


def _xtts():
    yield "## XTTS"
    yield _paragraph(
        "The [XTTS reference](xtts.md) explains the stages that are named here. "
        "[Presets and fine-tuning](#defaults-of-xttss-presets-and-fine-tuning) change some of "
        "the defaults."
    )
    yield from _run_settings(XttsSettings, RunSettings.model_fields)
    spec = xtts_spec.VoiceSpec(architecture=xtts_spec.Architecture(), tokenizer="")
    layers = {f"`{name}`": xtts_presets.scratch_defaults(name) for name in xtts_presets.PRESETS}
    base = SimpleNamespace(spec=spec, discriminator=None)
    layers["Fine-tuning"] = xtts_presets.fine_tuning_defaults(base, None)
    yield "### Defaults of XTTS's presets and fine-tuning"
    yield _paragraph(
        f"The default preset is `{xtts_presets.DEFAULT_PRESET}`. The last column is for the "
        "published model. Another base keeps its own `show_text_stop`, and needs no "
        "`adversarial_ramp_steps` if it has a discriminator."
    )
    yield _differences(XttsSettings, _resolved(XttsSettings, layers))


def _resolved(kind, layers):
    return {title: kind.model_validate(layered(layer)) for title, layer in layers.items()}


def _commands():
    own = "A voice may bring defaults of its own. `lexicon` also takes [a file of {}]({})."
    guide = "../guides/pronunciation.md"
    yield "## `say` with VITS"
    yield _paragraph(own.format("pronunciations", guide))
    yield _settings(vits_spec.Sampling)
    yield "## `say` with StyleTTS 2"
    yield f"Kokoro takes only {_listed(styletts2_spec.SpeechSettings.model_fields)}."
    yield _settings(styletts2_spec.DiffusionSpeechSettings)
    yield "## `say` with XTTS"
    yield _paragraph(own.format("respellings", guide))
    yield _settings(xtts_spec.Sampling)
    yield "## `prepare`"
    fixed = _listed(["language", *PrepareSettings.FIXED])
    yield f"{fixed} cannot change once a dataset has begun."
    yield _settings(PrepareSettings)
    yield "## `evaluate`"
    yield "With `--data`, it also takes the [`data`](#data) settings."
    yield _settings(EvaluateSettings)


def _listed(names):
    *first, last = map(_shown, names)
    return f"{', '.join(first)} and {last}"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    print(PAGE)
