"""A squeeze-and-excitation ResNet that gives a recording's speaker as a unit vector."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.audio.spectrogram import AudioFormat, mel_filters, power_of, stft
from tenuto.models.xtts.spec import SPEAKER_SIZE, Architecture
from tenuto.nn.layers import in_fp32
from tenuto.nn.resampling import resample

DEPTHS = (3, 4, 6, 3)

_AUDIO = AudioFormat(sample_rate=16000, fft_size=512, window_size=400, hop_size=160, mel_bins=64)
_POOLING_CHANNELS = 128


class _Block(nn.Module):
    def __init__(self, channels: int, halves: bool) -> None:
        super().__init__()
        inputs, stride = (channels // 2, 2) if halves else (channels, 1)
        self.first = nn.Conv2d(inputs, channels, 3, stride, 1, bias=False)
        self.first_norm = nn.BatchNorm2d(channels)
        self.second = nn.Conv2d(channels, channels, 3, 1, 1, bias=False)
        self.second_norm = nn.BatchNorm2d(channels)
        self.squeeze = nn.Linear(channels, channels // 8)
        self.excite = nn.Linear(channels // 8, channels)
        self.shortcut = nn.Sequential()
        if halves:
            self.shortcut.append(nn.Conv2d(inputs, channels, 1, stride, bias=False))
            self.shortcut.append(nn.BatchNorm2d(channels))

    def forward(self, hidden: Tensor) -> Tensor:
        change = self.second_norm(self.second(self.first_norm(self.first(hidden).relu())))
        gates = self.excite(self.squeeze(change.mean((2, 3))).relu()).sigmoid()
        return F.relu(self.shortcut(hidden) + change * gates[:, :, None, None])


class SpeakerEncoder(nn.Module):
    # These three are saved, because the published file holds them.
    emphasis: Tensor
    window: Tensor
    filters: Tensor

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        channels = sizes.speaker_channels
        self.register_buffer("emphasis", torch.tensor([[[-0.97, 1.0]]]))
        self.register_buffer("window", torch.hamming_window(_AUDIO.window_size))
        self.register_buffer("filters", mel_filters(_AUDIO, scale="htk", normalised=False))
        self.input = nn.Conv2d(1, channels, 3, padding=1)
        self.input_norm = nn.BatchNorm2d(channels)
        self.levels = nn.Sequential()
        for level, depth in enumerate(DEPTHS):
            blocks = (_Block(channels << level, level > 0 and at == 0) for at in range(depth))
            self.levels.append(nn.Sequential(*blocks))
        # Each level doubles the channels and halves the mel bins.
        features = channels * _AUDIO.mel_bins
        self.pooling_input = nn.Conv1d(features, _POOLING_CHANNELS, 1)
        self.pooling_norm = nn.BatchNorm1d(_POOLING_CHANNELS)
        self.pooling_scores = nn.Conv1d(_POOLING_CHANNELS, features, 1)
        self.output = nn.Linear(2 * features, SPEAKER_SIZE)

    def _log_mel(self, waveform: Tensor, rate: int) -> Tensor:
        with in_fp32(waveform):
            heard = resample(waveform, rate, _AUDIO.sample_rate)[:, None]
            emphasised = F.conv1d(F.pad(heard, (1, 0), mode="reflect"), self.emphasis)[:, 0]
            power = power_of(stft(emphasised, _AUDIO.fft_size, _AUDIO.hop_size, self.window))
            return F.instance_norm((self.filters @ power + 1e-6).log())

    def forward(self, waveform: Tensor, rate: int) -> Tensor:
        """[batch, samples] at `rate` to [batch, speaker size]."""
        hidden = self.input_norm(self.input(self._log_mel(waveform, rate)[:, None]).relu())
        features = self.levels(hidden).flatten(1, 2).float()
        scores = self.pooling_scores(self.pooling_norm(self.pooling_input(features).relu()))
        weights = scores.float().softmax(2)
        mean = (weights * features).sum(2)
        variance = (weights * (features - mean[:, :, None]).square()).sum(2)
        pooled = torch.cat([mean, variance.clamp(min=1e-5).sqrt()], 1)
        return F.normalize(self.output(pooled).float())
