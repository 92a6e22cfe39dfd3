"""Runs in the peers' environment: python -m tests.peers.styletts2_oracle JOB FOLDER [CONFIG]"""

import sys
from pathlib import Path

import torch
import yaml
from munch import munchify
from styletts2 import meldataset, models
from styletts2.Utils.PLBERT.util import load_plbert

from tests.peers import styletts2_peer as peer
from tests.peers.noise import choices_at, half_turns_alike, noise_by_shape


@torch.no_grad()
def modules(folder, config_name):
    """Each module's output at full size, for the inputs that the test has left in `folder`."""
    config = peer.config_of(f"Configs/{config_name}")
    bert_sizes = peer.config_of("Utils/PLBERT/config.yml")["model_params"]
    nets, steered = peer.build(config, bert_sizes), config["model_params"]["multispeaker"]
    peer.save(nets, config, bert_sizes, folder, "module." * steered)
    given = munchify(torch.load(folder / "inputs.pt"))
    tokens, counts, mel, style = given.tokens, given.token_counts, given.mel, given.style
    padding, half = peer.padding_of(counts), style[:, :128]
    out = {"symbols": meldataset.dicts, "mel": meldataset.preprocess(given.waveform.numpy())[0]}
    out["bert"] = read = nets.bert(tokens, attention_mask=(~padding).int())
    out["text_encoder"] = nets.text_encoder(tokens, counts, padding)
    projected = nets.bert_encoder(read).transpose(1, 2)
    out["durations"], frames = nets.predictor(projected, half, counts, given.alignment, padding)
    out["pitch"], out["energy"] = nets.predictor.F0Ntrain(frames, half)
    alone = [mel[row, None, None, :, :n] for row, n in enumerate(given.mel_frame_counts)]
    for name in ("style_encoder", "predictor_encoder"):
        out[name] = torch.cat([nets[name](each) for each in alone])
    out["pitch_extractor"] = nets.pitch_extractor(mel[:, None])[0]
    for name in ("mpd", "msd"):
        layers = nets[name](given.waveform[:, None], given.waveform[:, None])[2]
        out[name] = torch.cat([layer.flatten() for judge in layers for layer in judge])
    out["wd"] = nets.wd(given.states.transpose(2, 3).flatten(1, 2))
    guidance = {"embedding": read, "embedding_mask_proba": 0.5}
    guidance |= {"features": style} if steered else {}
    with noise_by_shape(), choices_at(0.7), half_turns_alike():
        silence = peer.padding_of(given.mel_frame_counts // 2)
        _, out["token_logits"], out["attention"] = nets.text_aligner.train()(mel, silence, tokens)
        out["diffusion_loss"] = nets.diffusion.diffusion(style[:, None], **guidance)
        start = torch.randn(2, 1, 256)
        out["sampled"] = peer.sampler_of(nets)(start, 4, embedding_scale=1.5, **guidance)[:, 0]
        inputs = (given.text_frames, given.pitch, given.energy, half)
        out["decoder"] = nets.decoder(*inputs)[:, 0]
        out["decoder_in_training"] = nets.decoder.train()(*inputs)[:, 0]
        out["style_in_training"] = nets.style_encoder.train()(mel[:, None])
    torch.save(out, folder / "outputs.pt")


def load(folder):
    """Load an export with the package's own loaders, strictly, and hold it against the original."""
    export = folder / "export"
    config = munchify(yaml.safe_load((export / "config.yml").read_text()))
    aligner = models.load_ASR_models(export / config.ASR_path, export / config.ASR_config)
    extractor = models.load_F0_models(export / config.F0_path)
    bert = load_plbert(export / config.PLBERT_dir)
    nets = models.build_model(config.model_params, aligner, extractor, bert)
    original = torch.load(folder / "model.pth", mmap=True)["net"]

    def require_original(names):
        for name in names:
            for key, tensor in nets[name].state_dict().items():
                stored = original[name].get(key, original[name].get(f"module.{key}"))
                assert torch.equal(tensor, stored), (name, key)

    require_original(["text_aligner", "pitch_extractor", "bert"])
    exported = torch.load(export / config.pretrained_model, mmap=True)["net"]
    for name, net in nets.items():
        # As the package's trainers hold them.
        wrapped = net if name in ("mpd", "msd", "wd") else torch.nn.DataParallel(net)
        wrapped.load_state_dict(exported[name])
    require_original(nets)


if __name__ == "__main__":
    {"modules": modules, "load": load}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
