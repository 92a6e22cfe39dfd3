"""The tiny preset on real speech."""

from pathlib import Path

import pytest
import torch

import tenuto
from tenuto.audio.files import read_audio
from tenuto.models.xtts.speech.generation import Generation
from tenuto.models.xtts.text.reading import pieces_to_speak
from tests.models.xtts.models import GREEDY
from tests.support import AT_ONCE, metrics, summary

pytestmark = pytest.mark.full


def heard(entry):
    return torch.from_numpy(read_audio(Path(entry.audio), 22050, 30))


@pytest.fixture(scope="module")
def run(ljspeech, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learning")
    settings = AT_ONCE | {"shares": {"dvae": 200, "gpt": 50, "decoder": 50}}
    tenuto.train(ljspeech, folder, model="xtts", preset="tiny", steps=300, settings=settings)
    return folder


def test_all_stages_run_and_the_decoder_learns(run):
    assert summary(run)["updates"] == {"dvae": 200, "gpt": 50, "discriminator": 50, "decoder": 50}
    at = {line["step"]: line["validation/mel"] for line in metrics(run, "evaluation")}
    print(f"validation mel loss over the decoder's stage: {at[250]:.2f} to {at[300]:.2f}")
    assert at[300] < 0.7 * at[250]


@torch.no_grad()
def test_the_dvae_uses_its_codebook_to_tell_sounds_apart(run, ljspeech):
    dvae = tenuto.load_voice(run).model.dvae
    waveforms = [heard(entry) for entry in tenuto.check(ljspeech, model="xtts").clips]
    used = len(torch.cat([dvae.codes(each) for each in waveforms]).unique())
    variance = float(dvae.log_mel(torch.cat(waveforms)[None]).var(2).mean())
    error = metrics(run, "evaluation")[-1]["validation/reconstruction"]
    print(f"{used} codes in use; error {error:.3f} of a variance of {variance:.3f}")
    assert used >= len(dvae.codebook.vectors) / 2
    assert error < variance / 2


def test_the_gpt_learns_four_clips_by_their_texts(run, ljspeech, tmp_path):
    *four, reference = tenuto.check(ljspeech, model="xtts").clips[:5]
    rows = [f"{entry.audio}|{entry.text}\n" for entry in four]
    (manifest := tmp_path / "four.csv").write_text("".join(rows), "utf-8")
    prompts = {"shortest_seconds": 0.5, "longest_seconds": 1.0, "other_clips": 0.75}
    settings = AT_ONCE | {"learning_rate": 3e-3, "prompts": prompts}
    tenuto.train(manifest, tmp_path / "run", base=run, stages=["gpt"], steps=250, settings=settings)

    model = tenuto.load_voice(tmp_path / "run").model
    sampling = model.spec.sampling.model_copy(update=GREEDY)
    prompt = model.listen([heard(reference)], sampling).prompt
    right = total = 0
    for entry in four:
        (piece,) = pieces_to_speak(entry.text, "en", model.spec.vocabulary, 400, split=False)
        generation = Generation(model.gpt, prompt, piece.tokens, sampling, 300, 0)
        list(generation)
        codes = model.dvae.codes(heard(entry)).tolist()
        right += sum(a == b for a, b in zip(generation.codes, codes, strict=False))
        total += max(len(codes), len(generation.codes))
    print(f"{right} of {total} codes regenerated")
    assert right >= 0.9 * total
