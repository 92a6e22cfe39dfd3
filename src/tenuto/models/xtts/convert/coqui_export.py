"""Writing the folder that coqui-tts loads."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from tenuto.engine.loop.measuring import in_eval_mode
from tenuto.files import write_json, write_text
from tenuto.models.voices import TOLERANCE, export_difference
from tenuto.models.xtts.convert import coqui_import as files
from tenuto.models.xtts.convert.config import coqui_config
from tenuto.models.xtts.convert.names import DVAE_NAMES, MODEL_NAMES, to_theirs
from tenuto.models.xtts.convert.widening import widened
from tenuto.models.xtts.networks.adapters import merged
from tenuto.models.xtts.networks.decoder import stretch
from tenuto.models.xtts.networks.dvae import Dvae
from tenuto.models.xtts.networks.model import Xtts
from tenuto.models.xtts.spec import INPUT_RATE
from tenuto.weights.pickles import read_torch_file

# A GPU's convolutions round to TF32.
_GPU_TOLERANCE = 5e-2


def model_tensors(model: Xtts) -> dict[str, Tensor]:
    speaking = ("gpt.", "decoder.", "speaker_encoder.")
    ours = {name: t.cpu() for name, t in model.state_dict().items() if name.startswith(speaking)}
    return to_theirs(MODEL_NAMES, widened(merged(ours), model.spec.architecture.width))


def dvae_tensors(dvae: Dvae) -> dict[str, Tensor]:
    ours = {name: t.cpu() for name, t in dvae.state_dict().items() if name != "log_mel.scales"}
    vectors, use = ours["codebook.vectors"], ours["codebook.use"]
    # Only further training in coqui-tts's own classes looks at these.
    statistics = {
        "codebook.embed_avg": vectors.T * use,
        "discrete_loss.accumulator_index": torch.zeros(1, dtype=torch.long),
        "discrete_loss.accumulator_filled": torch.zeros(1, dtype=torch.long),
        "discrete_loss.accumulator": torch.zeros(100, len(use)),
    }
    return to_theirs(DVAE_NAMES, ours) | statistics


def _packed(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.contiguous() for name, tensor in tensors.items()}


@torch.no_grad()
def write_coqui(model: Xtts, folder: Path) -> tuple[Path, float]:
    """The model's file, and how far its waveform is from the model's once it is read back."""
    spec, path = model.spec, folder / files.MODEL
    torch.save({"model": _packed(model_tensors(model))}, path)
    write_json(folder / files.CONFIG, coqui_config(spec))
    write_text(folder / files.VOCABULARY, spec.tokenizer)
    if spec.licence:
        write_text(folder / files.LICENCE, spec.licence)
    if model.dvae:
        torch.save(_packed(dvae_tensors(model.dvae)), folder / files.DVAE)
        torch.save(model.dvae.log_mel.scales.cpu().clone(), folder / files.MEL_STATS)
    with in_eval_mode([model]):
        identities = {name: model.identity_of(name, spec.sampling) for name in spec.speakers}
        expected = _probe(model)
    # coqui-tts takes each speaker's two tensors by their order. Copies leave out the other rows.
    speakers = {
        name: {
            "gpt_cond_latent": identity.prompt.cpu().clone(),
            "speaker_embedding": identity.vector.cpu().clone(),
        }
        for name, identity in identities.items()
    }
    torch.save(speakers, folder / files.SPEAKERS)

    exported = files.read_checkpoint(path, read_torch_file(path))
    allowed = TOLERANCE if model.device.type == "cpu" else _GPU_TOLERANCE
    return path, export_difference(_probe(exported).numpy(), expected.numpy(), allowed)


def _probe(model: Xtts) -> Tensor:
    """[samples] from fixed inputs through every part that speaks. No code is sampled."""
    spec, device, generator = model.spec, model.device, torch.Generator().manual_seed(0)
    identity = model.listen(
        [0.1 * torch.randn(INPUT_RATE // 2, generator=generator)], spec.sampling
    )
    tokens = torch.randint(spec.vocabulary.size, (1, 6), generator=generator).to(device)
    codes = torch.randint(spec.architecture.codebook_size, (1, 3), generator=generator).to(device)
    _, latents = model.gpt(identity.prompt, tokens, torch.tensor([6], device=device), codes)
    waveform: Tensor = model.decoder(stretch(latents), identity.vector)
    return waveform[0].cpu()
