"""`train` and `evaluate` with small budgets and sizes. As a script, the command line with them."""

import tenuto
from tenuto.cli import main
from tenuto.workflows import evaluation, training
from tests.support import AT_ONCE


def train(data, out, *, settings=None, **given):
    small = dict(AT_ONCE)
    if not (given.get("base") or given.get("config")) and given.get("model") != "toy":
        given["preset"] = "tiny"
    if (settings or {}).get("recipe") == "full" or str(given.get("config")).endswith(".json"):
        small["architecture.discriminator_channels"] = 32
    given |= {"steps": 5 if given.get("base") == "kokoro" else 3, "minutes": None}
    return training.train(data, out, settings=small | (settings or {}), **given)


def evaluate(voice, data, **given):
    return evaluation.evaluate(voice, data, **given | {"sentences": ["Good morning."]})


if __name__ == "__main__":
    tenuto.train, tenuto.evaluate = train, evaluate
    main()
