"""The stages of StyleTTS 2, as a recipe for the engine."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tenuto.data.corpus import Corpus
from tenuto.data.sampling import ClipBatches
from tenuto.engine import Phase, Recipe, Stage
from tenuto.engine.runtime.hardware import choose_device
from tenuto.models.clips import SpeechRecipe
from tenuto.models.styletts2.convert.reference_export import write_reference
from tenuto.models.styletts2.networks.model import DISCRIMINATORS, StyleTts2
from tenuto.models.styletts2.networks.speech_model import SpeechModel
from tenuto.models.styletts2.settings import StyleTts2Settings
from tenuto.models.styletts2.training import schedule, slm
from tenuto.models.styletts2.training.adversary import discriminator_phase
from tenuto.models.styletts2.training.batch import collate
from tenuto.models.styletts2.training.objectives import Aims, Objectives
from tenuto.models.styletts2.training.optimizers import PARTS_OF, Optimizers
from tenuto.models.styletts2.training.shared import by_diffusion, shared_values
from tenuto.models.styletts2.training.start import store_references
from tenuto.models.styletts2.training.texts import load_texts
from tenuto.models.styletts2.training.validation import validation
from tenuto.nn.recomputing import recompute_activations

# These learn in eval mode after the first stage, as in the reference: the decoder no longer
# smooths its curves, and the encoders keep their singular vectors.
_IN_EVAL_MODE_LATER = ("decoder", "style_encoder", "prosody_encoder")
# These run nothing that the phase before them changes.
_SHARING_A_TURN = ("pitch_extractor", "slm_discriminator")


def build_recipe(
    model: StyleTts2,
    settings: StyleTts2Settings,
    corpus: Corpus,
    speech_model: SpeechModel | None,
    metadata: Mapping[str, Any],
) -> Recipe:
    objectives, optimizers = Objectives(model, settings, speech_model), Optimizers(settings)
    device = choose_device(settings.device)
    # These have nothing to learn or to save, so they are no parts, and the engine leaves them be.
    for fixed in (model.mel, objectives.mel_loss, speech_model):
        if fixed is not None:
            fixed.to(device)
    if settings.activation_checkpointing:
        recompute_activations(
            [*model.costly_layers(), *(speech_model.layers() if speech_model else ())]
        )
    shared = shared_values(model, settings, corpus.training)
    phases = {name: _main_phases(name, objectives) for name in settings.stages}
    if "joint" in phases and speech_model is not None:
        texts = load_texts(settings.slm, model.spec, corpus.training)
        styling, rounds = by_diffusion(model, settings), settings.round_crops
        step = slm.SlmStep(model, settings.slm, speech_model, texts, styling, round_crops=rounds)
        shared[slm.SPEECH] = step.shared_speech()
        phases["joint"] += step.phases()

    def begin_second_stage() -> None:
        optimizers.begin_second_stage()
        if "prosody" not in model.spec.learned:
            _start_from_the_first_stage(model)

    entry = next((name for name in phases if name in schedule.SECOND), None)
    stages = [
        _stage(name, phases[name], model, settings, begin_second_stage if name == entry else None)
        for name in phases
    ]
    used = {name for stage in stages for phase in stage.phases for name in phase.optimizers}

    def export(folder: Path) -> Path:
        return write_reference(model, folder, "rehearsal")

    return SpeechRecipe(
        parts=model.parts,
        optimizers={name: optimizers.spec(name) for name in PARTS_OF if name in used},
        stages=stages,
        data=ClipBatches(
            corpus.training,
            settings.batch_size,
            partial(collate, device=device),
            seed=settings.seed,
            device=settings.device,
        ),
        shared=shared,
        evaluation=validation(model, objectives.mel_loss, corpus.validation, entry is not None),
        metadata=metadata,
        export=export,
        on_data_change=lambda _: store_references(model, corpus.training),
    )


def _main_phases(stage: str, objectives: Objectives) -> list[Phase]:
    spec, fine_tunes = objectives.model.spec, objectives.settings.recipe == "fine_tune"
    if stage in schedule.FIRST:
        tma = stage == "tma"
        aims = Aims("first_stage_speech", mel_alone=not tma, adversarial=tma, alignment=tma)
        learners = ["acoustic", "text_encoder", *["aligner"] * (tma or spec.guided_aligner)]
    else:
        with_diffusion, with_decoder = stage != "prosody", fine_tunes or stage == "joint"
        aims = Aims(
            "prediction",
            against_recording=with_decoder,
            adversarial=fine_tunes or with_diffusion,
            alignment=fine_tunes,
            prosody=True,
            diffusion=with_diffusion,
        )
        learners = ["bert", "predictor", "prosody_encoder"]
        learners += ["diffusion"] * with_diffusion + ["acoustic"] * with_decoder
        learners += ["text_encoder", "aligner"] * fine_tunes
    phases = [objectives.generator_phase(aims, learners)]
    if aims.adversarial:
        phases.insert(
            0, discriminator_phase(objectives.model, aims.generated, aims.against_recording)
        )
    if stage in schedule.FIRST and spec.pitch_from == "yin":
        phases.append(objectives.pitch_extractor_phase())
    return phases


def _stage(
    name: str,
    phases: list[Phase],
    model: StyleTts2,
    settings: StyleTts2Settings,
    on_enter: Callable[[], None] | None,
) -> Stage:
    learning = {part for phase in phases for owner in phase.optimizers for part in PARTS_OF[owner]}
    frozen = [part for part in model.parts if part not in learning]
    eval_mode = {*frozen, *(_IN_EVAL_MODE_LATER if name in schedule.SECOND else ())}
    share = schedule.epochs_of(settings, name)
    return Stage(
        name,
        [replace(phase, shares_turn=phase.name in _SHARING_A_TURN) for phase in phases],
        share,
        frozen=frozen,
        eval_mode=sorted(eval_mode),
        on_enter=on_enter,
        purpose=schedule.PURPOSES[name],
    )


def _start_from_the_first_stage(model: StyleTts2) -> None:
    model.prosody_encoder.load_state_dict(model.style_encoder.state_dict())
    # Discriminators that know the decoder would win at once against its reconstructions.
    for name, fresh in StyleTts2(model.spec, DISCRIMINATORS).parts.items():
        model.parts[name].load_state_dict(fresh.state_dict())
