import itertools

import numpy as np
import pytest
import torch

from tenuto.nn.alignment import NonFiniteScoresError, search_alignment
from tests.nn.alignment_cases import check_failures, check_random_batches, reference
from tests.support import CARD, run_python


def test_the_reference_finds_the_best_of_all_paths():
    scores = np.random.default_rng(0).normal(size=(9, 4))
    paths = [np.diff([0, *cuts, 9]) for cuts in itertools.combinations(range(1, 9), 3)]
    best = max(paths, key=lambda path: scores[range(9), np.repeat(range(4), path)].sum())
    assert reference(scores) == best.tolist()


@pytest.mark.parametrize("device", ["cpu", pytest.param(CARD, marks=pytest.mark.gpu)])
def test_the_devices_kernel_equals_the_reference_and_names_its_failures(device):
    def search(scores, tokens, frames):
        return search_alignment(scores.to(device), tokens, frames)

    check_random_batches(search, examples=150)
    check_failures(search)


def test_the_triton_kernel_under_its_interpreter():
    pytest.importorskip("triton")
    script = (
        "from tenuto.nn.alignment.cuda import search_with_triton as search\n"
        "from tests.nn.alignment_cases import *\n"
        "check_random_batches(search, examples=20); check_failures(search); print('checked')"
    )
    assert run_python("-c", script, TRITON_INTERPRET="1") == "checked\n"


@pytest.mark.parametrize("capability", [80, 90])
def test_the_triton_kernel_compiles_for_real_cards(capability, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from tenuto.nn.alignment.cuda import kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    types = ["*fp32", "*i64", "*i64", "*i8", "*i64", "*i64", "i32", "i32", "constexpr"]
    signature = dict(zip(kernel.arg_names, types, strict=True))
    source = triton.compiler.ASTSource(kernel, signature, {"LANES": 512})
    assert triton.compile(source, GPUTarget("cuda", capability, 32)).asm["cubin"]


def test_all_nan_scores_of_328_tokens_give_the_named_error():
    scores = torch.full((1, 900, 328), torch.nan)
    with pytest.raises(NonFiniteScoresError):
        search_alignment(scores, torch.tensor([328]), torch.tensor([900])).durations()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_scores_are_summed_in_fp32(dtype):
    scores = (torch.randn(1, 400, 30, generator=torch.Generator().manual_seed(0)) * 9 - 300).to(
        dtype
    )
    found = search_alignment(scores, torch.tensor([30]), torch.tensor([400])).durations()
    assert found[0].tolist() == reference(scores[0].float().numpy())
