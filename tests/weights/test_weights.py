import os
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

from tenuto.errors import InputError
from tenuto.nn.layers import normed_conv
from tenuto.weights.loading import load_strictly
from tenuto.weights.pickles import read_torch_file, read_torch_tensor


class Hyperparameters(dict):
    pass


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture(params=[True, False], ids=["zip", "legacy"])
def save(request):
    return lambda value, path: torch.save(value, path, _use_new_zipfile_serialization=request.param)


def test_a_pickle_gives_its_tensors_and_runs_no_code(tmp_path, save):
    state = nn.Linear(2, 3).state_dict()
    foreign = Hyperparameters(
        rates=(8, 8), folder=Path("/data"), trap=MakesAFolder(tmp_path / "ran")
    )
    save({"state": state, "settings": foreign}, tmp_path / "a.ckpt")
    content = read_torch_file(tmp_path / "a.ckpt")
    assert torch.equal(content["state"]["weight"], state["weight"])
    assert content["settings"]["rates"] == (8, 8)
    assert not (tmp_path / "ran").exists()


def test_every_kind_of_tensor_comes_back(tmp_path, save):
    grid = torch.arange(12.0).view(3, 4)
    tensors = {"grid": grid, "view": grid.T[1:], "empty": torch.ones(0), "one": torch.tensor(7)}
    tensors |= {str(kind): grid.to(kind) for kind in (torch.bfloat16, torch.half, torch.bool)}
    save(tensors | {"parameter": nn.Parameter(grid + 1)}, path := tmp_path / "a.pth")
    torch.testing.assert_close(read_torch_file(path), tensors | {"parameter": grid + 1})
    with pytest.raises(InputError, match="holds a dict, not a single tensor"):
        read_torch_tensor(path)
    save(grid, path := tmp_path / "b.pth")
    assert torch.equal(read_torch_tensor(path), grid)


def test_an_archive_that_was_zipped_again_is_read(tmp_path):
    torch.save({"a": torch.arange(1000.0)}, tmp_path / "a.pth")
    with (
        zipfile.ZipFile(tmp_path / "a.pth") as plain,
        zipfile.ZipFile(tmp_path / "b.pth", "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        for name in plain.namelist():
            packed.writestr(name, plain.read(name))
    assert torch.equal(read_torch_file(tmp_path / "b.pth")["a"], torch.arange(1000.0))


@pytest.mark.parametrize("kept", [0, 900, -30])
def test_a_cut_off_checkpoint_is_named(tmp_path, save, kept):
    save({"a": torch.ones(1000)}, path := tmp_path / "a.pth")
    path.write_bytes(path.read_bytes()[:kept])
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
