"""What is said of a card that torch cannot use, and what each card computes in."""

import os
import sys

import pytest
import torch

import tenuto
from tenuto.engine.runtime import distributed
from tenuto.engine.runtime.hardware import choose_device, choose_precision
from tenuto.errors import InputError, RankLostError, TrainingFailedError, torch_command
from tests.support import AT_ONCE

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
CUDA_12 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90a"]


def seen_by_torch(monkeypatch, name, capability, built_for=CUDA_13):
    monkeypatch.setattr("torch.version.cuda", "13.0")
    answers = {"is_available": True, "device_count": 1, "get_arch_list": built_for}
    answers |= {"get_device_name": name, "get_device_capability": capability}
    for function, answer in answers.items():
        monkeypatch.setattr(torch.cuda, function, lambda *_, answer=answer: answer)


def seen_by_the_driver(monkeypatch, folder, printed, cuda=None):
    if sys.platform == "win32":
        pytest.skip("its stand-in for the driver is a shell script")
    (program := folder / "nvidia-smi").write_text(f"#!/bin/sh\necho '{printed}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.version.cuda", cuda)


def refusal():
    assert choose_device("auto").type == "cpu"
    with pytest.raises(InputError) as refused:
        choose_device("cuda")
    return str(refused.value)


@pytest.mark.parametrize(
    ("name", "capability", "built_for", "fix"),
    [
        ("GeForce GTX 1080", (6, 1), CUDA_13, torch_command("cu126")),
        ("Tesla P100", (6, 0), CUDA_13, torch_command("cu126")),
        ("Tesla V100", (7, 0), CUDA_13, torch_command("cu126")),
        ("GeForce RTX 5090", (12, 0), CUDA_12, torch_command("auto")),
        ("Tesla K80", (3, 7), CUDA_12, "that old."),
    ],
    ids=lambda value: value if " " in value and "torch" not in value else "",
)
def test_a_card_without_kernels_is_named_with_its_fix(
    monkeypatch, name, capability, built_for, fix
):
    seen_by_torch(monkeypatch, name, capability, built_for)
    assert f"no kernels for the {name}." in refusal()
    assert refusal().endswith(fix)


@pytest.mark.parametrize(
    ("name", "capability", "built_for", "precision"),
    [
        ("NVIDIA GeForce GTX 1080", (6, 1), CUDA_12, "fp32"),
        ("NVIDIA GeForce GTX 1660 SUPER", (7, 5), CUDA_13, "fp32"),
        ("Quadro T1000", (7, 5), CUDA_13, "fp32"),
        ("Tesla T4", (7, 5), CUDA_13, "fp16"),
        ("NVIDIA GeForce RTX 2060", (7, 5), CUDA_13, "fp16"),
        ("NVIDIA GeForce RTX 4090", (8, 9), CUDA_13, "bf16"),
        ("A later card", (13, 0), [*CUDA_13, "compute_120"], "bf16"),
    ],
)
def test_a_usable_card_gets_its_precision(monkeypatch, name, capability, built_for, precision):
    seen_by_torch(monkeypatch, name, capability, built_for)
    assert choose_precision("auto", card := choose_device("auto")) == precision
    assert card.type == "cuda"


@pytest.mark.parametrize(
    ("printed", "cuda", "words", "fix"),
    [
        ("GTX 1070, 6.1, 581.2", None, "cannot use the GTX 1070", torch_command("cu126")),
        ("RTX 3060, 8.6, 535.1", "13.0", "RTX 3060 with driver 535.1", torch_command("auto")),
        ("Driver/library version mismatch", "13.0", "version mismatch", "restart the machine."),
    ],
    ids=["a torch for the CPU", "an old driver", "a broken driver"],
)
def test_so_is_a_card_that_torch_does_not_see(monkeypatch, tmp_path, printed, cuda, words, fix):
    seen_by_the_driver(monkeypatch, tmp_path, printed, cuda)
    assert words in refusal()
    assert refusal().endswith(fix)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "sees 0 CUDA devices" in refusal()


def test_train_and_the_doctor_say_that_the_card_goes_unused(monkeypatch, tmp_path, dataset):
    seen_by_the_driver(monkeypatch, tmp_path, "NVIDIA GeForce RTX 4060, 8.9, 581.2")
    tenuto.train(dataset, tmp_path / "run", preset="tiny", steps=0, settings=AT_ONCE)
    (said,) = (line for line in (tmp_path / "run/train.log").open() if "RTX 4060" in line)
    assert "WARNING" in said
    assert torch_command() in said
    monkeypatch.setattr("tenuto.workflows.diagnosis._train", lambda *_: "")
    found = tenuto.doctor()[0]
    assert (found.status, found.fix in said) == ("warning", True)


def test_an_error_in_setting_up_nccl_keeps_its_cause(monkeypatch):
    def fails(*_):
        raise RuntimeError(f"NCCL error in: {'x' * 300}\nLast error:\nNo space left on device")

    monkeypatch.setattr(distributed.dist, "new_group", fails)
    with pytest.raises(TrainingFailedError, match="Last error: No space left on device") as raised:
        distributed._nccl_group(torch.device("cpu"))
    assert not isinstance(raised.value, RankLostError)
