"""JDC (Kum and Nam, 2019): the pitch of each mel frame."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.networks.layers import BiLstm
from tenuto.models.styletts2.networks.preparing import weights_ready
from tenuto.nn.layers import in_fp32


class _ConvPair(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.second = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)

    def forward(self, image: Tensor) -> Tensor:
        output: Tensor = self.second(F.leaky_relu(self.norm(self.first(image))))
        return output


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(inputs)
        self.pair = _ConvPair(inputs, outputs)
        self.bypass = nn.Conv2d(inputs, outputs, 1, bias=False)

    def forward(self, image: Tensor) -> Tensor:
        pooled = F.max_pool2d(F.leaky_relu(self.norm(image)), (1, 2))
        output: Tensor = self.pair(pooled) + self.bypass(pooled)
        return output


class PitchExtractor(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        widths = [sizes.pitch_channels * multiple for multiple in (1, 2, 3, 4)]
        features = 2 * widths[-1]
        self.input = _ConvPair(1, widths[0])
        self.blocks = nn.Sequential(*(_Block(a, b) for a, b in pairwise(widths)))
        self.norm = nn.BatchNorm2d(widths[-1])
        self.lstm = BiLstm(features, features)
        self.output = nn.Linear(features, 1)
        # Weights of the usual size would need thousands of steps to reach a voice's hertz.
        self.output.weight.data *= 100
        # Never run. It is kept so that a checkpoint goes back to the reference whole.
        self.voicing = nn.ModuleDict(
            {
                "input": nn.Conv2d(sum(widths), widths[-1], 1, bias=False),
                "norm": nn.BatchNorm2d(widths[-1]),
                "lstm": BiLstm(features, features),
                "output": nn.Linear(features, 2),
            }
        ).requires_grad_(False)

    def forward(self, mel: Tensor) -> Tensor:
        """[batch, mel bins, mel frames] to hertz, [batch, mel frames]. Unvoiced is near 0."""
        with weights_ready(mel, self.input, self.blocks):
            image = self.blocks(self.input(mel.transpose(1, 2)[:, None]))
        pooled = F.max_pool2d(F.leaky_relu(self.norm(image)), (1, 4))
        hidden = self.lstm.read(pooled.transpose(1, 2).flatten(2))
        with in_fp32(hidden):
            hertz: Tensor = self.output(hidden)[..., 0].abs()
        return hertz
