"""The frozen speech model through which generated and real speech are compared."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from tenuto.errors import InputError, install_command
from tenuto.models.styletts2.architecture import SAMPLE_RATE
from tenuto.models.styletts2.networks.features import LogMel
from tenuto.models.styletts2.networks.preparing import weights_ready
from tenuto.nn.layers import fold_weight_norm, same_conv
from tenuto.nn.resampling import resample

# A fixed random network, for trying the recipe without a download. It knows nothing of speech.
BUILT_IN = "built-in"
BUILT_IN_FEATURES = 3 * 16


class SpeechModel(nn.Module):
    """Maps 24 kHz [batch, samples] to [batch, hidden states, length, channels]."""

    channels: int
    features: int

    def keep_in_bf16(self) -> None:
        """For short crops, where casting the weights at each use would take a third of its time."""

    def layers(self) -> Iterator[nn.Module]:
        """The layers whose activations are worth recomputing."""
        return iter(())


class _BuiltIn(SpeechModel):
    def __init__(self) -> None:
        super().__init__()
        self.channels, self.features = 16, BUILT_IN_FEATURES
        self.mel = LogMel((1024, 480, 960), 40, SAMPLE_RATE)
        widths = (40, 16, 16, 16)
        self.convs = nn.ModuleList(same_conv(a, b, 3, bias=False) for a, b in pairwise(widths))
        for index, weight in enumerate(self.convs.parameters()):
            # A formula, so that the weights are the same under every version of torch.
            pattern = torch.arange(weight.numel(), dtype=torch.float64).add(index).square().sin()
            weight.data = (pattern.view_as(weight) / math.sqrt(weight[0].numel())).float()

    def forward(self, waveform: Tensor) -> Tensor:
        states = [self.mel(waveform)]
        with weights_ready(waveform, self.convs):
            for conv in self.convs:
                states.append(conv(states[-1]).tanh())
        return torch.stack(states[1:], dim=1).transpose(2, 3)


def _cast_once(attention: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Autocast would cast an attention layer's input again for each of its projections."""
    return *(hidden.to(attention.q_proj.weight.dtype) for hidden in arguments[:1]), *arguments[1:]


class _FromHub(SpeechModel):
    def __init__(self, network: Any, rate: int, most_layers: int | None) -> None:
        super().__init__()
        network.encoder.layers = network.encoder.layers[:most_layers]
        fold_weight_norm(network)
        for layer in network.modules():
            if hasattr(layer, "q_proj"):
                layer.register_forward_pre_hook(_cast_once)
        self.network = network
        self._rate = rate
        self._is_bf16 = False
        self.channels = network.config.hidden_size
        self.features = self.channels * (len(network.encoder.layers) + 1)

    def keep_in_bf16(self) -> None:
        self._is_bf16 = True
        for layer in self.network.modules():
            if isinstance(layer, nn.Linear | nn.Conv1d):
                layer.bfloat16()

    def forward(self, waveform: Tensor) -> Tensor:
        resampled = resample(waveform, SAMPLE_RATE, self._rate)
        in_bf16 = torch.autocast(waveform.device.type, torch.bfloat16) if self._is_bf16 else None
        with in_bf16 or weights_ready(waveform, self.network):
            heard = self.network(resampled, output_hidden_states=True)
        return torch.stack(heard.hidden_states, dim=1)

    def layers(self) -> Iterator[nn.Module]:
        for module in self.network.modules():
            if isinstance(module, nn.ModuleList):
                yield from module


def load_speech_model(name: str, rate: int, most_layers: int | None = None) -> SpeechModel:
    with torch.random.fork_rng(devices=[]):
        model = _BuiltIn() if name == BUILT_IN else _FromHub(_download(name), rate, most_layers)
    return model.eval().requires_grad_(False)


def _download(name: str) -> Any:
    try:
        from transformers import AutoModel
    except ImportError as error:
        raise InputError(
            f"slm.model: {name} needs transformers. Run: {install_command('speech-models')}"
        ) from error
    fix = "Give a hub name or a folder of a model like WavLM, such as facebook/wav2vec2-base-960h."
    try:
        network, report = AutoModel.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    except Exception as error:  # Transformers, the hub and its HTTP library share no base class.
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(f"slm.model: {name} could not be loaded ({reason}). {fix}") from error
    if network.main_input_name != "input_values":
        raise InputError(f"slm.model: {name} does not read waveforms. {fix}")
    # That one vector is read only in the speech model's own training.
    if missing := [key for key in report["missing_keys"] if key != "masked_spec_embed"]:
        raise InputError(f"slm.model: {name} lacks the weights {min(missing)}. {fix}")
    return network
