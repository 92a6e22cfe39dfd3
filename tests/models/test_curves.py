import json

import pytest

from tests.models.curves import RUNS, STORED, curves_of

# Between AVX-512 and AVX2 kernels the losses differ by 4e-6 of their size, and StyleTTS 2's by
# 6e-3: its vocoder takes the phase of bins that are nearly zero.
TOLERANCES = {"styletts2": 3e-2, "kokoro": 3e-2}


@pytest.mark.parametrize("name", RUNS)
def test_the_first_losses_are_the_stored_ones(name, dataset, tmp_path):
    stored = {
        key.removeprefix(f"{name} "): curve
        for key, curve in json.loads(STORED.read_text()).items()
        if key.startswith(f"{name} ")
    }
    found = curves_of(name, dataset, tmp_path)
    assert found.keys() == stored.keys()
    for key, curve in stored.items():
        share = TOLERANCES.get(name, 1e-3)
        bounds = {"rel": 1e-4} if "/learning_rate/" in key else {"rel": share, "abs": share / 20}
        assert found[key] == pytest.approx(curve, **bounds), key
