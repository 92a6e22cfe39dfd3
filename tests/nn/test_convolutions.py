import pytest
import torch
from torch import nn

from tenuto.nn.cpu import products
from tenuto.nn.cpu.convolutions import ColumnConv, Conv, Upsampler
from tenuto.nn.layers import leaky_relu
from tests.support import relative_error

# Each of ours, its arguments, and torch's layer with its own.
PAIRS = {
    "dilated": (Conv, (128, 6, 5, 1, 6, 3), nn.Conv1d, None),
    "grouped": (Conv, (8, 6, 41, 4, 20, 1, 2), nn.Conv1d, None),
    "windows": (Conv, (512, 128, 3, 1, 1), nn.Conv1d, None),
    "upsampling": (Upsampler, (4, 6, 8, 4), nn.ConvTranspose1d, (4, 6, 8, 4, 2)),
    "columns": (ColumnConv, (4, 6, 5, 3), nn.Conv2d, (4, 6, (5, 1), (3, 1), (2, 0))),
    "folded columns": (ColumnConv, (128, 130, 5, 3), nn.Conv2d, (128, 130, (5, 1), (3, 1), (2, 0))),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-13)])
@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize("uses_onednn", sorted({False, torch.backends.mkldnn.is_available()}))
def test_outputs_and_gradients_equal_torchs(pair, dtype, tolerance, uses_onednn, monkeypatch):
    monkeypatch.setattr(products, "_IS_ONEDNN_FASTER", uses_onednn)
    torch.manual_seed(0)
    ours, arguments, torchs, own_arguments = PAIRS[pair]
    layers = [ours(*arguments).to(dtype), torchs(*own_arguments or arguments).to(dtype)]
    layers[1].load_state_dict(layers[0].state_dict())
    for length in (1, 2, 29, 30, 31, 32, 102, 539, 540):
        shape = (3, arguments[0], length, *[2] * (ours is ColumnConv))
        hidden, results = torch.randn(shape, dtype=dtype, requires_grad=True), []
        for layer in layers:
            output = layer(hidden)
            gradients = torch.autograd.grad(output.square().sum(), [hidden, *layer.parameters()])
            results.append([output.detach(), *gradients])
        assert results[0][0].shape == results[1][0].shape
        assert max(map(relative_error, *results)) < tolerance
    assert results[0][0].stride(1) == 1 or pair == "grouped"


def test_the_leaner_leaky_relu_equals_torchs():
    hidden = torch.tensor([-2.0, -0.0, 0.0, 3.0], requires_grad=True)
    outputs = [leaky_relu(hidden, 0.1), nn.functional.leaky_relu(hidden, 0.1)]
    assert torch.equal(*outputs)
    assert torch.equal(*(torch.autograd.grad(each.sum(), hidden)[0] for each in outputs))


def test_half_precision_loses_no_more_than_in_torchs():
    torch.manual_seed(0)
    layer, hidden = Conv(512, 128, 5, 1, 2), torch.randn(2, 512, 40)
    exact = layer(hidden).detach()
    with torch.autocast("cpu", torch.bfloat16):
        assert relative_error(layer(hidden).float(), exact) < 5e-3
