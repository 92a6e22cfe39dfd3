"""XTTS as a recipe: its optimizers, and its stages `dvae`, `gpt` and `decoder`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from tenuto.data.corpus import Corpus
from tenuto.engine import Optimizer, Phase, Recipe, Shared, Stage, Watch
from tenuto.models.clips import SpeechRecipe
from tenuto.models.planning import ramp
from tenuto.models.xtts.convert.coqui_export import write_coqui
from tenuto.models.xtts.networks.model import Xtts
from tenuto.models.xtts.training.caches import Caches
from tenuto.models.xtts.training.feeds import DecoderFeed, DvaeFeed, Feed, GptFeed
from tenuto.models.xtts.training.objectives import (
    DecoderObjectives,
    dvae_losses,
    gpt_losses,
    output_spectrogram,
)
from tenuto.models.xtts.training.settings import XttsSettings
from tenuto.models.xtts.training.starting import record_speakers_again
from tenuto.models.xtts.training.validation import Validation
from tenuto.nn.compiling import compile_training_passes
from tenuto.nn.recomputing import recompute_activations

# Each of these parts has an optimizer and a phase of its own name.
_PURPOSES = {
    "dvae": "learning to write the recordings as short codes",
    "gpt": "learning to turn text into the speaker's codes",
    "decoder": "learning to turn those into the speaker's sound",
}
_TRAINED_IN = {"dvae": ["dvae"], "gpt": ["gpt"], "decoder": ["discriminator", "decoder"]}
_BETAS = {
    "dvae": (0.9, 0.99),
    "gpt": (0.9, 0.96),
    "decoder": (0.8, 0.99),
    "discriminator": (0.8, 0.99),
}


def build_recipe(
    model: Xtts, settings: XttsSettings, corpus: Corpus, metadata: Mapping[str, Any]
) -> Recipe:
    dvae, gpt, spectrogram = model.dvae, model.gpt, output_spectrogram()
    assert dvae
    if settings.compile:
        compile_training_passes([*gpt.transformer.layers, model.decoder])
    if settings.activation_checkpointing:
        recompute_activations([*gpt.prompt_encoder.blocks, *gpt.transformer.layers])
    parts = {"spectrogram": spectrogram, **dict(model.named_children())}
    caches, clips = Caches(model, dvae, corpus.clips), corpus.training
    feeds: dict[str, Feed] = {
        "dvae": DvaeFeed(clips, settings),
        "gpt": GptFeed(clips, settings, caches, gpt),
        "decoder": DecoderFeed(clips, settings, caches),
    }
    steady = {"reconstruction": Watch(rise=1.0, at_least=0.02)}
    phases = {
        "dvae": [Phase("dvae", partial(dvae_losses, dvae, settings), ["dvae"], watch=steady)],
        "gpt": [
            Phase(
                "gpt",
                partial(gpt_losses, gpt, settings),
                ["gpt"],
                watch={"codes": Watch(rise=0.5, at_least=1.0)},
            )
        ],
    }
    shared, state = {}, {}
    if model.discriminator:
        state["decoder"] = game = DecoderObjectives(
            model, model.discriminator, spectrogram, settings
        )
        shared["generated"] = Shared(game.generate, ["decoder"])
        watch = {"mel": Watch(rise=0.5)}
        phases["decoder"] = [
            Phase("discriminator", game.discriminator, ["discriminator"], reads=["generated"]),
            Phase("decoder", game.decoder, ["decoder"], uses=["generated"], watch=watch),
        ]
    return SpeechRecipe(
        parts=parts,
        optimizers={
            part: _optimizer(part, parts[part], settings)
            for stage in settings.stages
            for part in _TRAINED_IN[stage]
        },
        stages=[
            _stage(name, phases[name], feeds[name], list(parts), settings)
            for name in settings.stages
        ],
        data=feeds[settings.stages[-1]],
        shared=shared,
        evaluation=Validation(model, dvae, spectrogram, settings.stages).of(corpus.validation),
        state=state,
        metadata=metadata,
        compiles=settings.compile,
        export=partial(write_coqui, model),
        # The decoder alone would never learn a corrected text.
        relearns_from="gpt" if "gpt" in settings.stages else None,
        on_data_change=lambda _: record_speakers_again(model, clips),
    )


def _stage(
    name: str, phases: Sequence[Phase], feed: Feed, parts: Sequence[str], settings: XttsSettings
) -> Stage:
    others = [part for part in parts if part not in _TRAINED_IN[name]]
    return Stage(
        name,
        phases,
        share=getattr(settings.shares, name),
        order=settings.order,
        frozen=others,
        eval_mode=others,
        rate=ramp(rise=0.05, last=0.1) if settings.schedule == "ramp" else None,
        data=feed,
        purpose=_PURPOSES[name],
    )


def _optimizer(name: str, part: nn.Module, settings: XttsSettings) -> Optimizer:
    """Biases, norms and embeddings do not decay."""
    factor = getattr(settings.rates, "lora" if name == "gpt" and settings.lora_rank else name)
    tables = {layer.weight for layer in part.modules() if isinstance(layer, nn.Embedding)}

    def build(groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        (group,) = groups
        by_decay: dict[bool, list[nn.Parameter]] = {True: [], False: []}
        for weight in group["params"]:
            by_decay[weight.ndim > 1 and weight not in tables].append(weight)
        split = [
            group | {"params": weights, "weight_decay": settings.weight_decay * decays}
            for decays, weights in by_decay.items()
            if weights
        ]
        return torch.optim.AdamW(split, settings.learning_rate * factor, _BETAS[name], fused=True)

    return Optimizer([name], build, settings.clip_norm if name in ("dvae", "gpt") else None)
