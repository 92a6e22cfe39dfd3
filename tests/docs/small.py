"""`tenuto.train` with a small budget and small sizes. As a script, the command line with that."""

import tenuto
from tenuto.cli import main
from tenuto.workflows import training


def train(data, out, *, settings=None, **given):
    # The rehearsal, the judging and a first evaluation would each take longer than the steps.
    small = {"rehearse": False, "quality.share": 0, "evaluate_first": False}
    if not (given.get("base") or given.get("config")) and given.get("model") != "toy":
        given["preset"] = "tiny"
    if (settings or {}).get("recipe") == "full" or str(given.get("config")).endswith(".json"):
        small["architecture.discriminator_channels"] = 32
    given |= {"steps": 3, "minutes": None}
    return training.train(data, out, settings=small | (settings or {}), **given)


if __name__ == "__main__":
    tenuto.train = train
    main()
