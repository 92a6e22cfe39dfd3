import os
from pathlib import Path

import pytest
import torch
from torch import nn

from tenuto.errors import InputError
from tenuto.nn.layers import normed_conv
from tenuto.weights.loading import load_strictly
from tenuto.weights.pickles import read_torch_file


class Hyperparameters(dict):
    pass


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_gives_its_tensors_and_runs_no_code(tmp_path):
    state = nn.Linear(2, 3).state_dict()
    foreign = Hyperparameters(
        rates=(8, 8), folder=Path("/data"), trap=MakesAFolder(tmp_path / "ran")
    )
    torch.save({"state": state, "settings": foreign}, tmp_path / "a.ckpt")
    content = read_torch_file(tmp_path / "a.ckpt")
    assert torch.equal(content["state"]["weight"], state["weight"])
    assert content["settings"]["rates"] == (8, 8)
    assert not (tmp_path / "ran").exists()


def test_a_cut_off_checkpoint_is_named(tmp_path):
    torch.save({"a": torch.ones(1000)}, path := tmp_path / "a.pth")
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match=r"a\.pth: not a readable torch checkpoint"):
        read_torch_file(path)


def test_weight_norm_loads_from_and_into_every_form():
    plain, inputs = nn.Conv1d(2, 3, 1), torch.randn(1, 2, 5)
    plain.weight.data[1] = 0
    load_strictly(normed := normed_conv(2, 3, 1), plain.state_dict(), "a")
    bias, magnitude, direction = normed.state_dict().values()
    old_style = {"bias": bias, "weight_g": magnitude, "weight_v": 5 * direction}
    for layer in (normed_conv(2, 3, 1), nn.Conv1d(2, 3, 1)):
        load_strictly(layer, old_style, "b")
        torch.testing.assert_close(layer(inputs), plain(inputs))


def test_every_difference_is_listed():
    network = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    stored = network.state_dict() | {"extra": torch.ones(1), "0.bias": torch.ones(3)}
    stored["1.weight"] = torch.full((2, 2), torch.nan)
    del stored["1.bias"]
    expected = (
        r"missing: 1.bias; unexpected: extra; of another shape: 0.bias .*not finite: 1.weight"
    )
    with pytest.raises(InputError, match=expected):
        load_strictly(network, stored, "file")
