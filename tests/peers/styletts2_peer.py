"""The styletts2 package's model, built and saved as its own scripts would. Peers' side only."""

from pathlib import Path

import styletts2.Modules.diffusion.modules as denoisers
import torch
import yaml
from munch import munchify
from styletts2 import models
from styletts2.Modules.diffusion.sampler import ADPM2Sampler, DiffusionSampler, KarrasSchedule
from styletts2.Utils.ASR.models import ASRCNN
from styletts2.Utils.JDC.model import JDCNet
from styletts2.Utils.PLBERT.util import CustomAlbert
from transformers import AlbertConfig

from tests.peers.noise import stir

PACKAGE = Path(models.__file__).parent

# The package names a GPU where it means the tensor's own device.
_to = torch.Tensor.to
torch.Tensor.to = lambda self, *where, **how: (
    self if where and str(where[0]) in ("cuda", "-1") else _to(self, *where, **how)
)
denoisers.rand_bool = lambda shape, proba, device: torch.rand(shape) < proba


def config_of(path):
    return yaml.safe_load((PACKAGE / path).read_text())


def build(config, bert_sizes):
    torch.manual_seed(0)
    aligner = ASRCNN(**config_of("Utils/ASR/config.yml")["model_params"])
    bert = CustomAlbert(AlbertConfig(**bert_sizes))
    nets = models.build_model(munchify(config["model_params"]), aligner, JDCNet(1, 192), bert)
    with torch.no_grad():
        # Passes in train mode move the singular vectors and the batch statistics off their start.
        for name in ("style_encoder", "predictor_encoder", "pitch_extractor"):
            for _ in range(2):
                nets[name](torch.randn(1, 1, 80, 66))
    for net in nets.values():
        stir(net)
    return nets


def save(nets, config, bert_sizes, folder, prefix):
    states = {
        name: {prefix + key: tensor for key, tensor in net.state_dict().items()}
        for name, net in nets.items()
    }
    torch.save({"net": states, "optimizer": [], "iters": 0, "epoch": 0}, folder / "model.pth")
    (folder / "config.yml").write_text(yaml.dump(config, default_flow_style=True))
    (folder / "Utils/PLBERT").mkdir(parents=True)
    (folder / "Utils/PLBERT/config.yml").write_text(yaml.dump({"model_params": bert_sizes}))


def sampler_of(nets):
    levels = KarrasSchedule(1e-4, 3.0, 9.0)
    return DiffusionSampler(
        nets.diffusion.diffusion, sampler=ADPM2Sampler(), sigma_schedule=levels, clamp=False
    )


def padding_of(counts):
    return torch.arange(int(counts.max())) >= counts[:, None]
