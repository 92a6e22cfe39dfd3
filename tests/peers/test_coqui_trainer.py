"""coqui-tts's own models through `tenuto coqui`, against Coqui's trainer."""

import ast
import math
import shutil
from pathlib import Path

import pytest
import torch
import yaml

import tenuto
from tenuto.compat import run_coqui
from tests.support import (
    LOOPBACK,
    PEERS_PYTHON,
    ROOT,
    assert_same_tensors,
    relative_error,
    run_coqui_oracle,
    run_peer,
    summary,
)

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("peers")]

SCRIPT = "tests/peers/coqui_training.py"
THROUGH_TENUTO = ("-m", "tenuto", "coqui")


@pytest.fixture(scope="module")
def train(ljspeech, tmp_path_factory):
    root = tmp_path_factory.mktemp("coqui")

    def run(label, models, *arguments, **more):
        environment = {"DATA": str(ljspeech), "OUT": str(root / label), "MODELS": models, **more}
        environment |= {"PYTHONPATH": str(ROOT / "src"), **LOOPBACK}
        run_peer(*arguments, CUDA_VISIBLE_DEVICES="", **environment)
        return {
            name: [torch.load(path) for path in sorted((root / label / name).glob("result-*"))]
            for name in models.split()
        }

    yield run
    shutil.rmtree(root)


@pytest.fixture(scope="module")
def ours(train):
    results = train("ours", "vits glow hifigan xtts", *THROUGH_TENUTO, SCRIPT)
    return {name: ranks[0] for name, ranks in results.items()}


@pytest.fixture(scope="module")
def theirs(train):
    return {name: ranks[0] for name, ranks in train("theirs", "vits glow", SCRIPT).items()}


def flat(weights):
    return torch.cat([weight.flatten() for weight in weights.values()]).double()


@pytest.mark.parametrize(
    ("name", "updates"), [("vits", [10, 10]), ("glow", [10]), ("hifigan", [4, 4]), ("xtts", [2])]
)
def test_each_model_trains(ours, name, updates):
    result = ours[name]
    run = Path(result["run"])
    assert result["trainer"] == "tenuto.compat.coqui.trainer"
    assert (list(summary(run)["updates"].values()), summary(run)["skipped"]) == (updates, 0)
    assert result["eval"]["avg_loss_1" if len(updates) > 1 else "avg_loss"] > 0
    assert all(map(math.isfinite, [*result["train"].values(), *result["eval"].values()]))
    moved = [not torch.equal(weight, result["last"][k]) for k, weight in result["first"].items()]
    assert sum(moved) > 0.9 * len(moved)
    assert (run / "best_model.pth").is_file()


@pytest.mark.parametrize("name", ["vits", "glow"])
def test_ten_updates_give_coquis_weights(ours, theirs, name):
    own, other = ours[name], theirs[name]
    assert other["trainer"] == "trainer.trainer"
    error = relative_error(flat(own["last"]), flat(other["last"]))
    untrained = relative_error(flat(own["first"]), flat(other["last"]))
    print(name, f"{error:.1e} apart, and {untrained:.1e} before training")
    assert error < 1e-5 < 1e-3 < untrained
    assert own["steps"] == other["steps"]
    assert own["train"].keys() >= other["train"].keys()
    assert own["eval"].keys() == other["eval"].keys()


def test_coqui_loads_our_vits_and_speaks(ours, tmp_path):
    run = Path(ours["vits"]["run"])
    shutil.copy(run / "best_model.pth", tmp_path / "model.pth")
    shutil.copy(run / "config.json", tmp_path)
    run_coqui_oracle(["speak", tmp_path, "Hello there.", ""])
    speech = torch.load(tmp_path / "speech.bin")
    assert len(speech) >= 25 * 256
    assert speech.isfinite().all()
    assert speech.std() > 0


def test_by_import_we_finish_the_epoch_of_a_run_that_coqui_began(train, theirs, tmp_path):
    run = shutil.copytree(theirs["vits"]["run"], tmp_path / "run")
    for path in run.glob("best_model*"):
        path.unlink()
    (result,) = train("on", "vits", SCRIPT, "--continue_path", run, BY_IMPORT="1")["vits"]
    assert (result["steps"], summary(run)["step"]) == (10, 3)
    optimizers = torch.load(run / "best_model.pth")["optimizer"]
    assert [each["state"][0]["step"] for each in optimizers] == [10, 10]


def test_vits_accumulates_on_two_ranks_with_identical_weights(train):
    options = ["--devices", 2, SCRIPT, "--grad_accum_steps", 2, "--coqpit.test_delay_epochs", 1]
    first, second = train("ranks", "vits", *THROUGH_TENUTO, *options)["vits"]
    assert_same_tensors(first["last"], second["last"])
    assert relative_error(flat(first["last"]), flat(first["first"])) > 1e-3
    assert first["train"]["avg_loss_mel"] != second["train"]["avg_loss_mel"]
    assert summary(Path(first["run"]))["updates"] == {"optimizer_0": 3, "optimizer_1": 3}


def test_our_vits_goes_on_from_coquis_config_and_checkpoint(theirs, dataset, tmp_path, caplog):
    run = Path(theirs["vits"]["run"])
    given = {"config": run / "config.json", "base": run / "best_model.pth", "steps": 1}
    tenuto.train(dataset, tmp_path, **given, settings={"device": "cpu", "rehearse": False})
    assert "not used" not in caplog.text
    settings = yaml.safe_load((tmp_path / "config.yaml").read_text())
    assert (settings["stages"], settings["order"]) == (["train"], "alternating")
    assert summary(tmp_path)["updates"] == {"discriminator": 1, "generator": 1}


def test_everything_that_coqui_tts_imports_from_trainer_exists(tmp_path):
    (package,) = PEERS_PYTHON.parents[1].glob("lib/*/site-packages/TTS")
    sources = (path.read_text(encoding="utf-8") for path in package.rglob("*.py"))
    imports = {
        ast.unparse(node)
        for source in sources
        if "from trainer" in source
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "trainer"
    }
    assert len(imports) > 10
    (tmp_path / "imports.py").write_text("\n".join(imports))
    run_coqui(tmp_path / "imports.py")
