"""Our XTTS against coqui-tts, on the same seeded weights and real speech."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tenuto
from tenuto.audio.files import read_audio
from tenuto.engine import Context
from tenuto.models.xtts.speech.generation import Generation
from tenuto.models.xtts.text.normalising import normalise, written_out
from tenuto.models.xtts.text.vocabulary import Vocabulary
from tenuto.models.xtts.training.feeds import IGNORED, gpt_inputs
from tenuto.models.xtts.training.objectives import gpt_losses
from tenuto.models.xtts.training.settings import XttsSettings
from tests.models.xtts.models import GREEDY, train
from tests.support import assert_same_tensors, relative_error, run_peer

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("peers")]

TOLERANCE = 1e-4
TEXTS = ["In being comparatively modern.", "Has never been surpassed, 2 times."]
SENTENCES = {
    "en": [
        'Mrs. Lee paid $1,204.50 & 7% on the 23rd, "twice", for 0.25 acres.',
        "In 1455 St. Paul had £3 and 12€ at 20°.",
    ],
    "es": ["La Dra. Ruiz pagó 1.250€ y $3,20 el 2º día, un 7,5% más en 2024."],
    "fr": ["Mme. Blanc, 1er prix, a payé 71€ et 2,50€ pour 1.000 pommes à 98%."],
    "de": ["Dr. Weiß zahlte am 3. Mai 1.234 Mal 19,99€, also 2,5% von 1000000 Stück."],
    "it": ["Il sig. Neri è 4° con 23 punti, 1.500€ e 0,75 litri."],
    "pt": ["A Sra. Lima é a 2ª com 345 votos, 12,30€ e 1,5% de 2.000."],
    "pl": ["Dr. Kot ma 142 książki, 22€ i 3,5% z 10.000."],
    "tr": ["İstanbul'da 3. gün 1.453 kişi %20 arttı."],
    "ru": ["Г-н Орлов, 5-й в списке, взял 1,500 книг, 21€ и 2.5% за 1999 год."],
    "nl": ["Dhr. Smit werd 8ste met 88 punten, €4,50 en 1,25 liter."],
    "cs": ["Ing. Novák má 321 knih, 15€ a 2,5% z 4.000 stran."],
    "ar": ["وصل 125 طالبا و 30% منهم في 2020."],
    "zh-cn": ["2024年3月5日，有200名学生，占12.5%！他的电话是13800138000。"],
    "hu": ["Dr. Kiss a 2. helyen 1.848 ponttal és 3,5% előnnyel áll."],
    "ko": ["3번째 학생은 250명 중 12.5%를 이겼다."],
    # coqui-tts leaves Japanese digits as they are, and fails on Hindi ones.
    "ja": ["今日はとても良い天気ですね。"],
    "hi": ["मुझे चाय & पानी चाहिए।"],
}


def agrees(name, ours, theirs):
    assert ours.shape == theirs.shape, name
    error = relative_error(ours, theirs)
    print(f"{name}: {error:.1e}")
    assert error < TOLERANCE, name


@pytest.fixture(scope="module")
def coqui(ljspeech, dataset, tmp_path_factory):
    folder, vocabulary = tmp_path_factory.mktemp("parity"), Vocabulary.blank()
    for language, texts in SENTENCES.items():
        vocabulary = vocabulary.extended(
            [written_out(t, language) for t in texts] * 4, language, 30
        )
    (folder / "vocab.json").write_text(vocabulary.description, "utf-8")
    (references := folder / "references").mkdir()
    clips = [shutil.copy(ljspeech / f"wavs/LJ001-000{n}.wav", references) for n in (2, 8)]
    asked = {"clips": clips, "texts": TEXTS, "sentences": SENTENCES}
    (folder / "asked.json").write_text(json.dumps(asked), "utf-8")
    # Narrow parts and adapters, which the export must widen and merge.
    run = train(dataset, folder / "ours", {"lora_rank": 2, "learning_rate": 0.01}, steps=8)
    tenuto.export(run, "xtts", folder / "export")
    run_peer("tests/peers/xtts_oracle.py", folder)
    voice = tenuto.load_voice(folder / "XTTS_v2.0_original_model_files")
    yield SimpleNamespace(
        **torch.load(folder / "results.pt"),
        folder=folder,
        voice=voice,
        model=voice.model,
        paths=clips,
        clips=[
            torch.from_numpy(read_audio(path, 22050, 30)) for path in sorted(references.iterdir())
        ],
    )
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def tokens_of(model, text):
    return model.spec.vocabulary.encode(normalise(text, "en"), "en")


def test_codes_and_their_reconstruction(coqui):
    dvae, theirs = coqui.model.dvae, coqui.training
    for clip, codes in zip(coqui.clips, theirs["clip_codes"], strict=True):
        assert dvae.codes(clip).tolist() == codes.tolist()
        assert len(codes.unique()) > 10
    log_mel = dvae.log_mel(coqui.clips[0][None])[:, :, :128]
    points = dvae.encode(log_mel)
    nearest = dvae.codebook.vectors[dvae.codebook.nearest(points)]
    rebuilt = dvae.decode(nearest)
    agrees("rebuilt mel", rebuilt, theirs["rebuilt"])
    agrees("reconstruction loss", (rebuilt - log_mel).square().mean(), theirs["reconstruction"])
    agrees("commitment loss", (points - nearest).square().mean(), theirs["commitment"])


def test_logits_and_losses_of_a_padded_batch(coqui):
    gpt, theirs = coqui.model.gpt, coqui.training
    tokens = [np.array(tokens_of(coqui.model, text)) for text in TEXTS]
    codes = [row.numpy() for row in theirs["clip_codes"]]
    inputs = gpt_inputs(gpt, theirs["prompts"], tokens, codes, [None, None])
    losses = gpt_losses(gpt, XttsSettings(), Context(SimpleNamespace(tensors=inputs), 0))
    for name in ("text", "codes"):
        agrees(f"{name} loss", losses[name].value, theirs[name])
    prompt = gpt.prompt_encoder(inputs.prompt_audio)
    logits = gpt.code_head(gpt(prompt, inputs.tokens, inputs.token_counts, inputs.codes, False)[1])
    counted = inputs.code_targets != IGNORED
    agrees("logits", logits[counted], theirs["logits"].transpose(1, 2)[:, :-1][counted])


def test_conditioning_greedy_codes_and_speech(coqui):
    model, theirs = coqui.model, coqui.speech
    identity = model.listen(coqui.clips, model.spec.sampling)
    agrees("conditioning latents", identity.prompt, theirs["prompt"])
    agrees("speaker vector", identity.vector, theirs["vector"])
    for penalty in (1.0, 5.0):
        sampling = model.spec.sampling.model_copy(update=GREEDY | {"repetition_penalty": penalty})
        most = model.spec.architecture.most_codes
        run = Generation(model.gpt, identity.prompt, tokens_of(model, TEXTS[0]), sampling, most, 0)
        list(run)
        assert run.codes + [model.gpt.stop_code] * run.stopped == theirs[penalty].tolist()
        assert len(set(run.codes)) > 5
    for who in ({"reference": coqui.folder / "references"}, {"speaker": "Ana F"}):
        speech = coqui.voice.say(TEXTS[0], **who, settings=GREEDY | {"speed": 1.3})
        agrees("waveform", torch.from_numpy(speech.samples), theirs["waveform"])


@pytest.mark.parametrize("language", SENTENCES)
def test_token_ids(coqui, language):
    vocabulary = coqui.model.spec.vocabulary
    for text, (theirs, ids) in zip(SENTENCES[language], coqui.tokens[language], strict=True):
        assert written_out(text, language) == theirs
        assert vocabulary.encode(vocabulary.fitted(theirs), language) == ids


def test_a_trainers_checkpoint_holds_the_same_model(coqui):
    trained = tenuto.load_voice(coqui.folder / "run").model
    assert_same_tensors(
        *(
            {n: t for n, t in m.state_dict().items() if "speakers" not in n}
            for m in (trained, coqui.model)
        )
    )


def test_our_export_speaks_alike_in_coqui(coqui):
    voice = tenuto.load_voice(coqui.folder / "ours")
    for name, who in {"reference": {"reference": coqui.paths[0]}, "speaker": {}}.items():
        speech = voice.say(TEXTS[0], **who, settings=GREEDY)
        assert len(speech.samples) > 5000
        agrees(f"export, by {name}", torch.from_numpy(speech.samples), coqui.export[name])
