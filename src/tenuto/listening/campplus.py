"""CAM++ (Wang and others, 2023), a speaker model that reads 3D-Speaker's weight files."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.audio.files import Samples
from tenuto.errors import InputError
from tenuto.files import file_sha256
from tenuto.listening.filter_banks import BANDS, log_filter_banks
from tenuto.listening.prosody import HOP, speaking_frames
from tenuto.weights.loading import load_strictly
from tenuto.weights.pickles import read_torch_file

_PLANES, _NARROW, _GROWTH = 32, 128, 32
# The layers of each block, and their dilation.
_BLOCKS = ((12, 1), (24, 2), (16, 2))
_SEGMENT_FRAMES = 100
_SHORTEST = 50 * HOP
_OUR_NAMES = (
    (r"^head\.conv(\d)", r"planes\1.0"),
    (r"^head\.bn(\d)", r"planes\1.1"),
    (r"^head\.layer(\d)\.(\d)", lambda m: f"residuals.{2 * int(m[1]) + int(m[2]) - 2}"),
    (r"\.conv(\d)\.", r".path\1.0."),
    (r"\.bn(\d)\.", r".path\1.1."),
    (r"^xvector\.tdnn\.linear", "entry.0"),
    (r"^xvector\.tdnn\.nonlinear\.batchnorm", "entry.1"),
    (r"^xvector\.block(\d)\.tdnnd(\d+)", lambda m: f"blocks.{int(m[1]) - 1}.{int(m[2]) - 1}"),
    (r"^xvector\.transit(\d)\.nonlinear\.batchnorm", lambda m: f"halvings.{int(m[1]) - 1}.0"),
    (r"^xvector\.transit(\d)\.linear", lambda m: f"halvings.{int(m[1]) - 1}.2"),
    (r"cam_layer\.linear_local", "local"),
    (r"cam_layer\.linear1", "gate.0"),
    (r"cam_layer\.linear2", "gate.2"),
    (r"nonlinear1\.batchnorm", "narrow.0"),
    (r"\.linear1\.", ".narrow.2."),
    (r"nonlinear2\.batchnorm", "narrow.3"),
    (r"^xvector\.out_nonlinear\.batchnorm", "last_norm"),
    (r"^xvector\.dense\.linear", "vector.0"),
    (r"^xvector\.dense\.nonlinear\.batchnorm", "vector.1"),
)


def _planar(stride: int = 1, size: int = 3, planes: int = _PLANES) -> nn.Sequential:
    """It strides over frequency only."""
    layer = nn.Conv2d(planes, _PLANES, size, (stride, 1), size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(_PLANES))


def _pointwise(channels: int, out: int) -> list[nn.Module]:
    return [nn.BatchNorm1d(channels), nn.ReLU(), nn.Conv1d(channels, out, 1, bias=False)]


class _Residual(nn.Module):
    def __init__(self, stride: int) -> None:
        super().__init__()
        self.path1, self.path2 = _planar(stride), _planar()
        self.shortcut = _planar(stride, 1) if stride > 1 else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        return F.relu(self.shortcut(maps) + self.path2(self.path1(maps).relu()))


class _GatedGrowth(nn.Module):
    """Appends channels, gated by what the whole clip and the frame's own segment hold."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.narrow = nn.Sequential(
            *_pointwise(channels, _NARROW), nn.BatchNorm1d(_NARROW), nn.ReLU()
        )
        self.local = nn.Conv1d(_NARROW, _GROWTH, 3, 1, dilation, dilation, bias=False)
        self.gate = nn.Sequential(
            nn.Conv1d(_NARROW, _NARROW // 2, 1), nn.ReLU(), nn.Conv1d(_NARROW // 2, _GROWTH, 1)
        )

    def forward(self, frames: Tensor) -> Tensor:
        narrow = self.narrow(frames)
        segments = torch.stack([each.mean(2) for each in narrow.split(_SEGMENT_FRAMES, 2)], 2)
        gates = self.gate(segments + narrow.mean(2, keepdim=True)).sigmoid()
        segment_of_frame = torch.arange(frames.shape[2], device=frames.device) // _SEGMENT_FRAMES
        return torch.cat([frames, self.local(narrow) * gates[..., segment_of_frame]], 1)


class CamPlusPlus(nn.Module):
    def __init__(self, weights: Path) -> None:
        super().__init__()
        self.name = f"CAM++ ({weights.name})"
        stored = {_our_name(str(name)): each for name, each in read_torch_file(weights).items()}
        if not isinstance(last := stored.get("vector.0.weight"), Tensor):
            raise InputError(f"{weights}: not the weights of CAM++. Give 3D-Speaker's file.")
        self.planes1, self.planes2 = _planar(planes=1), _planar(2)
        self.residuals = nn.Sequential(*map(_Residual, (2, 1, 2, 1)))
        self.entry = nn.Sequential(
            nn.Conv1d(_PLANES * BANDS // 8, _NARROW, 5, 2, 2, bias=False), nn.BatchNorm1d(_NARROW)
        )
        self.blocks, self.halvings, channels = nn.ModuleList(), nn.ModuleList(), _NARROW
        for layers, dilation in _BLOCKS:
            *widths, channels = range(channels, channels + (layers + 1) * _GROWTH, _GROWTH)
            self.blocks.append(nn.Sequential(*(_GatedGrowth(each, dilation) for each in widths)))
            self.halvings.append(nn.Sequential(*_pointwise(channels, channels // 2)))
            channels //= 2
        self.last_norm = nn.BatchNorm1d(channels)
        self.vector = nn.Sequential(
            nn.Conv1d(2 * channels, len(last), 1, bias=False),
            nn.BatchNorm1d(len(last), affine=False),
        )
        load_strictly(self, stored, weights)
        self.identity = file_sha256(weights)
        self.eval()

    def forward(self, banks: Tensor) -> Tensor:
        """[clips, `BANDS`, frames], less their mean over time, to [clips, channels]."""
        maps = self.planes2(self.residuals(self.planes1(banks[:, None]).relu())).relu()
        frames = self.entry(maps.flatten(1, 2)).relu()
        for block, halving in zip(self.blocks, self.halvings, strict=True):
            frames = halving(block(frames))
        spread, mean = torch.std_mean(self.last_norm(frames).relu(), 2, keepdim=True)
        vectors: Tensor = self.vector(torch.cat([mean, spread], 1))[..., 0]
        return vectors

    @torch.no_grad()
    def embed(self, clips: Sequence[Samples]) -> Tensor:
        """Clips [samples] at 16 kHz to unit vectors [clips, channels]."""
        device = next(self.parameters()).device
        banks = (log_filter_banks(_trimmed(clip)).to(device) for clip in clips)
        vectors = [self((each - each.mean(1, keepdim=True))[None]) for each in banks]
        return F.normalize(torch.cat(vectors).cpu())

    def likeness(self, first: Tensor, second: Tensor) -> float:
        """The cosine between the means of two sets of vectors."""
        return float(F.cosine_similarity(first.mean(0), second.mean(0), dim=0))


def _trimmed(clip: Samples) -> Tensor:
    """Silent ends would shift the mean that is taken from the filter banks."""
    if len(speaking := speaking_frames(clip).nonzero()[0]):
        clip = clip[speaking[0] * HOP : (speaking[-1] + 1) * HOP]
    return F.pad(torch.tensor(clip, dtype=torch.float32), (0, max(_SHORTEST - len(clip), 0)))


def _our_name(name: str) -> str:
    for theirs, ours in _OUR_NAMES:
        name = re.sub(theirs, ours, name)
    return name
