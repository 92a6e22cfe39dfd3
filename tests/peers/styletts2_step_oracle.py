"""A joint fine-tuning step by the styletts2 package's modules and losses, in float64.

python -m tests.peers.styletts2_step_oracle save|step FOLDER
"""

import importlib
import sys
from pathlib import Path
from unittest.mock import patch

import torch
import torch.nn.functional as F
from monotonic_alignment_search import maximum_path
from munch import munchify
from styletts2 import losses, meldataset
from styletts2.Modules.slmadv import SLMAdversarialLoss
from torchaudio.transforms import Resample

from tests.peers import styletts2_peer as peer
from tests.peers.noise import choices_at, in_float64, noise_by_shape

SPEECH_MODEL = "facebook/wav2vec2-base-960h"
BERT = {"vocab_size": 178, "hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2}
BERT |= {"intermediate_size": 96}


def small_config():
    """As small as the package's fixed widths allow."""
    config = peer.config_of("Configs/config_ft.yml")
    config["model_params"] |= {"dim_in": 8, "n_layer": 1}
    config["model_params"]["decoder"] |= {
        "upsample_rates": [3, 4, 5, 5],
        "upsample_kernel_sizes": [6, 8, 10, 10],
        "resblock_kernel_sizes": [3],
        "resblock_dilation_sizes": [[1, 3, 5]],
    }
    config["model_params"]["diffusion"]["transformer"] |= {"num_layers": 1, "num_heads": 2}
    config["model_params"]["slm"]["model"] = SPEECH_MODEL
    return config


def shorten_durations(nets):
    """To about four frames a token. The package's memory grows with the square of the frames."""
    nets.predictor.duration_proj.linear_layer.bias.data -= 2.5
    return nets


class Step:
    def __init__(self, nets, given):
        self.nets, self.given = nets, given
        self.hear = losses.WavLMLoss(SPEECH_MODEL, nets.wd, 24000)
        self.hear.to(torch.get_default_dtype()).wavlm.requires_grad_(False)
        # Filters that were made in fp32 would leave an error of 1e-8, which gradients magnify.
        self.hear.resample = Resample(24000, 16000, dtype=torch.get_default_dtype())
        importlib.reload(meldataset)
        self.mels = mels = [meldataset.preprocess(wave.numpy())[0, :, :-1] for wave in given.waves]
        self.mel = torch.nn.utils.rnn.pad_sequence([mel.T for mel in mels]).permute(1, 2, 0)
        self.frames = torch.tensor([mel.shape[1] // 2 for mel in mels])

    def gradients(self, loss, names):
        weights = {f"{n}.{key}": w for n in names for key, w in self.nets[n].named_parameters()}
        found = torch.autograd.grad(loss, list(weights.values()), allow_unused=True)
        return {key: each for key, each in zip(weights, found, strict=True) if each is not None}

    def style_of(self, mel):
        encoders = (self.nets.style_encoder, self.nets.predictor_encoder)
        return torch.cat([encoder(mel[:, None]) for encoder in encoders], dim=1)

    def cut(self, rows, fraction, per_frame):
        size = self.given.crop_frames // 2
        starts = [int((frames - size) * fraction) for frames in self.frames.tolist()]
        spans = [slice(start * per_frame, (start + size) * per_frame) for start in starts]
        return torch.stack([row[..., span] for row, span in zip(rows, spans, strict=True)])

    def hear_the_batch(self, case):
        nets, given, fraction = self.nets, self.given, case.fraction
        self.styles = torch.cat([self.style_of(mel[None]) for mel in self.mels])
        nets.diffusion.diffusion.sigma_data = self.styles.std(dim=1).mean().item()
        self.padding = peer.padding_of(given.token_counts)
        silence = peer.padding_of(self.frames)
        _, self.token_logits, attention = nets.text_aligner(self.mel, silence, given.tokens)
        inside = ~self.padding[..., None] & ~silence[:, None]
        self.attention = attention[:, 1:] * inside
        self.path = maximum_path(
            self.attention.detach().contiguous(), inside.to(attention).contiguous()
        )
        text = nets.text_encoder(given.tokens, given.token_counts, self.padding)
        self.text = self.cut(text @ (self.attention if fraction < 0.5 else self.path), fraction, 1)
        mel = self.cut(self.mel, fraction, 2)
        self.recording = self.cut(given.waves, fraction, 600)[:, None]
        self.acoustic, self.prosodic = self.style_of(mel).chunk(2, dim=1)
        with torch.no_grad():
            self.pitch = nets.pitch_extractor(mel[:, None])[0]
            self.energy = (mel * 4 - 4).exp().norm(dim=1).log()
            self.reconstruction = nets.decoder(self.text, self.pitch, self.energy, self.acoustic)
            self.reference = self.style_of(
                meldataset.preprocess(case.reference.numpy())[0, ..., :-1]
            )

    def main(self, case):
        nets, tokens, counts = self.nets, self.given.tokens, self.given.token_counts
        read = nets.bert(tokens, attention_mask=(~self.padding).int())
        projected = nets.bert_encoder(read).transpose(1, 2)
        logits, frames = nets.predictor(
            projected, self.styles[:, 128:], counts, self.path, self.padding
        )
        pitch, energy = nets.predictor.F0Ntrain(self.cut(frames, case.fraction, 1), self.prosodic)
        speech, styles = nets.decoder(self.text, pitch, energy, self.acoustic), self.styles.detach()
        guidance = {"embedding": read, "features": self.reference, "embedding_mask_proba": 0.1}
        steps = 3 + int(2 * case.fraction)
        sampled = peer.sampler_of(nets)(torch.randn(2, 1, 256), steps, **guidance)[:, 0]
        durations = self.path.sum(dim=2)

        def each_clip(loss):
            return torch.stack([loss(row, n) for row, n in enumerate(counts.tolist())]).mean()

        judged = losses.DiscriminatorLoss(nets.mpd, nets.msd)(self.recording, speech.detach())
        of_judges = self.gradients(judged, ["mpd", "msd"])
        values = {
            "mel": losses.MultiResolutionSTFTLoss()(speech, self.recording),
            "adversarial": losses.GeneratorLoss(nets.mpd, nets.msd)(self.recording, speech),
            "slm": self.hear(self.recording[:, 0], speech),
            "f0": F.smooth_l1_loss(pitch, self.pitch) / 10,
            "energy": F.smooth_l1_loss(energy, self.energy),
            "monotonic": 10 * F.l1_loss(self.attention, self.path),
            "style": F.l1_loss(sampled, styles),
            "diffusion": nets.diffusion(styles[:, None], embedding=read, features=self.reference),
            "transcript": each_clip(
                lambda row, n: F.cross_entropy(self.token_logits[row, :n], tokens[row, :n])
            ),
            "duration": each_clip(
                lambda row, n: F.l1_loss(
                    logits[row, 1 : n - 1].sigmoid().sum(1), durations[row, 1 : n - 1]
                )
            ),
            "duration_logits": each_clip(
                lambda row, n: F.binary_cross_entropy_with_logits(
                    logits[row, :n], (torch.arange(50) < durations[row, :n, None]).to(logits)
                )
            ),
        }
        total = sum(values.values()) + 4 * values["mel"] + 19 * values["duration_logits"]
        learners = nets.keys() - {"mpd", "msd", "wd", "pitch_extractor"}
        return {
            "discriminator": ({"discriminator": judged}, of_judges),
            "generator": (values, self.gradients(total, learners)),
        }

    def slm(self, case):
        nets, given, own = self.nets, self.given, case.fraction < 0.5
        texts = (given.tokens, given.token_counts) if own else case.other_texts

        def sampler(noise, **guidance):
            # Its own draw had another shape, and so other values here.
            return peer.sampler_of(nets)(torch.randn(noise.shape), **guidance)

        step = SLMAdversarialLoss(nets, self.hear, sampler, *case.slm_crops, 1.0, 1)
        audio = (
            self.recording,
            self.reconstruction,
            [w.numpy() for w in given.waves],
            2 * self.frames,
        )
        judged, fooling, _ = step(0, *audio, *texts, own, self.styles.detach(), self.reference)
        found = self.gradients(fooling, ["bert", "bert_encoder", "predictor", "diffusion"])
        norm = (
            sum(g.square().sum() for key, g in found.items() if key.startswith("predictor")) ** 0.5
        )
        for key in found:
            volatile = key.startswith(("predictor.lstm", "predictor.duration_proj", "diffusion"))
            found[key] = found[key] * (0.01 if volatile else 1) / (norm if norm > case.limit else 1)
        return {
            "slm_generator": ({"slm_adversarial": fooling}, found),
            "slm_discriminator": ({"slm_discriminator": judged}, self.gradients(judged, ["wd"])),
        }


def run(job, folder):
    config = small_config()
    nets = shorten_durations(peer.build(config, BERT))
    if job == "save":
        return peer.save(nets, config, BERT, folder, "module.")
    torch.set_default_dtype(torch.float64)
    for net in nets.values():
        net.double()
    nets.text_aligner.train()
    given, results = munchify(torch.load(folder / "inputs.pt")), []
    with in_float64():
        step = Step(nets, given)
        for case in given.cases:
            # The sampler's schedule asks for fp32 by name.
            wide = patch.object(torch, "float32", torch.float64)
            with noise_by_shape(), choices_at(case.fraction), wide:
                step.hear_the_batch(case)
                phases = (step.main(case) if case.with_main else {}) | step.slm(case)
            results.append(
                {
                    phase: ({name: value.item() for name, value in values.items()}, found)
                    for phase, (values, found) in phases.items()
                }
            )
    return torch.save(results, folder / "outputs.pt")


if __name__ == "__main__":
    run(sys.argv[1], Path(sys.argv[2]))
