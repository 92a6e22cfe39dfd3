"""Saves a two-speaker model of Piper's own classes as a checkpoint and as ONNX, with its speech."""

import json
import sys
from pathlib import Path

import torch
from piper.phoneme_ids import DEFAULT_PHONEME_ID_MAP
from piper.train.vits.models import MultiPeriodDiscriminator, SynthesizerTrn

sys.path.insert(0, str(Path(__file__).parent))
from noise import stir

folder, tokens = Path(sys.argv[1]), torch.tensor([json.loads(sys.argv[2])])
sizes = {
    "resblock": "2",
    "resblock_kernel_sizes": (3, 5, 7),
    "resblock_dilation_sizes": ((1, 2), (2, 6), (3, 12)),
    "upsample_rates": (8, 8, 4),
    "upsample_initial_channel": 256,
    "upsample_kernel_sizes": (16, 16, 8),
}
torch.manual_seed(0)
generator = stir(
    SynthesizerTrn(256, 513, 32, 96, 96, 384, 2, 6, 3, 0.1, **sizes, n_speakers=2, gin_channels=512)
)
both = torch.nn.ModuleDict({"model_g": generator, "model_d": MultiPeriodDiscriminator()})
# Older checkpoints pickle a path, and carry settings that Piper itself no longer takes.
settings = sizes | {"sample_rate": 16000, "dataset": [Path("data.jsonl")], "seed": 1234}
torch.save({"state_dict": both.state_dict(), "hyper_parameters": settings}, folder / "last.ckpt")


class Speaking(torch.nn.Module):
    def __init__(self):
        super().__init__()
        for name, child in generator.named_children():
            self.add_module(name, child)

    def forward(self, ids, counts, scales, speaker):
        return generator.infer(ids, counts, speaker, scales[0], scales[1], scales[2])[0][:, None]


inputs = (tokens, torch.tensor([tokens.shape[1]]), torch.tensor([0.0, 1.0, 0.0]), torch.tensor([1]))
with torch.no_grad():
    torch.save(Speaking()(*inputs).flatten(), folder / "speech.bin")
    generator.dec.remove_weight_norm()
names = ["input", "input_lengths", "scales", "sid"]
options = {"opset_version": 15, "dynamo": False, "dynamic_axes": {"input": {1: "phonemes"}}}
torch.onnx.export(Speaking().eval(), inputs, folder / "v.onnx", input_names=names, **options)
config = {
    "audio": {"sample_rate": 16000},
    "espeak": {"voice": "en-us"},
    "phoneme_id_map": DEFAULT_PHONEME_ID_MAP,
    "speaker_id_map": {"first": 0, "second": 1},
}
(folder / "v.onnx.json").write_text(json.dumps(config))
