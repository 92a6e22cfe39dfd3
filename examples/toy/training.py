"""What `check` and `train` use. Resuming, devices, checkpoints and the report come with them."""

from functools import partial

import torch

from tenuto.data.rules import ClipRules, Tokens
from tenuto.data.sampling import ClipBatches
from tenuto.engine import Evaluation, Optimizer, Phase, Recipe, Stage
from tenuto.errors import InputError
from tenuto.models import planning
from tenuto.models.interface import Plan
from tenuto.models.settings import RunSettings

from .network import FFT, HOP, RATE, Network, Spec, letters_of, spectrum
from .voice import ToyVoice

DEFAULTS = {
    "model": "toy",
    "stages": ["train"],
    "steps": 300,
    "batch_size": 8,
    "learning_rate": 3e-3,
}


class Rules(ClipRules):
    def tokenise(self, entries):
        return [Tokens(letters_of(entry.spoken)) for entry in entries]

    def objection(self, tokens, samples):
        return "it is shorter than one frame. Join it to another." if samples < FFT else None


def settings_of(request):
    if request.checkpoint:
        return planning.resumed_settings(RunSettings, request)
    if request.base or request.given.get("preset"):
        raise InputError(
            "The toy has one size, and starts from nothing. Leave out --from and --preset."
        )
    return planning.settings_from(RunSettings, DEFAULTS, request.asked)


def clip_rules(request):
    settings = settings_of(request)
    return Rules(RATE, HOP, settings.language), settings.data


def collate(clips):
    return [(torch.tensor(clip.tokens), torch.from_numpy(clip.audio.read())) for clip in clips]


def plan_training(request):
    settings = settings_of(request)
    (stage,) = planning.stages_in_order(settings.stages, ["train"])
    corpus = planning.corpus_of(request, settings, Rules(RATE, HOP, settings.language))
    frames, letters = (
        sum(c.frames for c in corpus.clips),
        sum(len(c.tokens) for c in corpus.clips),
    )
    spec = Spec(language=settings.language, frames_a_letter=frames / letters)
    torch.manual_seed(settings.seed)
    network = Network()

    def error(letters, samples):
        wanted = spectrum(samples).abs().clamp(min=1e-3).log()
        return (network(letters, wanted.shape[1]) - wanted).abs().mean()

    def losses(context):
        return {"spectrum": torch.stack([error(*clip) for clip in context.batch]).mean()}

    batches = partial(
        ClipBatches, batch_size=settings.batch_size, collate=collate, seed=settings.seed
    )
    adam = Optimizer(["network"], partial(torch.optim.Adam, lr=settings.learning_rate))
    recipe = Recipe(
        parts={"network": network},
        optimizers={"adam": adam},
        stages=[Stage(stage, [Phase("fit", losses, ["adam"])], rate=planning.ramp(0.05, 0.1))],
        data=batches(corpus.training),
        evaluation=Evaluation(batches(corpus.validation), losses, ["spectrum"]),
        count=lambda batch: {"items": len(batch)},
        select=lambda batch, rows: [batch[row] for row in rows],
        metadata=planning.metadata_of(settings, spec, corpus),
    )
    voice = partial(ToyVoice, network, spec)
    return Plan(recipe, settings, corpus, [], voice, base_speaks=False, main_loss="spectrum")
