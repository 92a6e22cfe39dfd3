import logging

import numpy as np
import pytest
import soundfile
import torch

import tenuto
from tenuto.data import listening
from tenuto.errors import InputError
from tenuto.listening import whisper, whisper_passes
from tenuto.listening.voices import Voiceprint, other_voices
from tenuto.nn.cpu.integers import IntegerLinear
from tests.data.recordings import clip_of, transcripts, with_wrong_rows
from tests.data.test_corpus import load

CEPSTRAL = {"data.speaker_model": "cepstral"}


def named(report, kind, severity="error"):
    problems = (p for p in report.problems if (p.kind, p.severity) == (kind, severity))
    return {problem.message.split(":")[0] for problem in problems}


@pytest.fixture(scope="module")
def mixed(readers, tmp_path_factory):
    """Three clips of the man among ten of the woman."""
    folder = tmp_path_factory.mktemp("mixed")
    return folder, *with_wrong_rows(*readers[::-1], folder, 10)


def test_clips_of_another_voice_are_named_and_can_be_kept(mixed):
    folder, _, guests = mixed
    assert named(tenuto.check(folder, settings=CEPSTRAL), "voice") == set(guests)
    kept = tenuto.check(folder, settings=CEPSTRAL | {"data.keep": ["voice"]})
    assert named(kept, "voice", "warning") == set(guests)
    assert not named(tenuto.check(folder, settings={"data.listen": False}), "voice")


def test_a_speaker_who_is_named_is_no_stranger(mixed, tmp_path):
    rows = (f"{n}|{n[:2]}|{text}\n" for n, text in transcripts(mixed[0]).items())
    (tmp_path / "list.csv").write_text("file|speaker|text\n" + "".join(rows), encoding="utf-8")
    report = tenuto.check(tmp_path / "list.csv", settings=CEPSTRAL | {"data.audio_root": mixed[0]})
    assert "voice" not in {problem.kind for problem in report.problems}


def test_another_room_costs_no_clip(readers, tmp_path):
    echo = np.random.default_rng(0).normal(0, 0.04, 4000) * np.exp(-np.arange(4000) / 600)
    rows = list(transcripts(readers[0]).items())[5:15]
    for at, (name, _) in enumerate(rows):
        samples = clip_of(readers[0], name, 16000)
        if at >= 7:
            samples = np.convolve(samples, np.convolve(np.r_[1, echo], [1, 0, 0, -1]))[:-3000] / 3
        soundfile.write(tmp_path / f"{name}.wav", samples, 16000)
    (tmp_path / "metadata.csv").write_text("".join(f"{n}|{t}\n" for n, t in rows), "utf-8")
    report = tenuto.check(tmp_path, settings=CEPSTRAL)
    assert len(report.clips) == 10
    assert named(report, "voice", "warning") == {name for name, _ in rows[7:]}


def test_a_trained_model_is_believed_and_a_short_piece_gets_more_room():
    def piece(cosine, seconds):
        return Voiceprint(torch.tensor([cosine, (1 - cosine**2) ** 0.5]), seconds, 100)

    own = [piece(1, 5)] * 5
    assert other_voices([*own, piece(0.3, 0.5)], model=None) == []
    (guest,) = other_voices([*own, piece(0.2, 3)], model=None)
    assert (guest.pieces, guest.is_sure) == ([5], True)


def test_what_is_not_listened_to_is_said(mixed, texts_heard, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(whisper, "find_spec", lambda name: None)
    assert named(tenuto.check(mixed[0], settings=CEPSTRAL), "voice")
    assert "The texts are not compared with their audio" in caplog.text
    with pytest.raises(InputError, match="Whisper needs the transformers package"):
        tenuto.check(mixed[0], settings=CEPSTRAL | {"data.listen": True})
    monkeypatch.setattr(listening, "_MOST_MINUTES", 1)
    assert not named(tenuto.check(mixed[0]), "voice")
    assert "over 1 minutes of audio" in caplog.text


def test_integers_multiply_as_floats_do_whatever_else_is_in_the_batch():
    torch.manual_seed(0)
    layer, rows = (
        torch.nn.Linear(64, 32),
        torch.randn(2, 5, 64) * torch.tensor([1, 100])[:, None, None],
    )
    with torch.no_grad():
        quick, exact = IntegerLinear(layer)(rows), layer(rows)
    assert ((quick - exact).norm(dim=2) / exact.norm(dim=2)).max() < 0.02
    assert torch.equal(IntegerLinear(layer)(rows[:1]), quick[:1])


@pytest.mark.full
def test_training_leaves_out_wrong_texts_and_other_voices_by_name(mixed, texts_heard, caplog):
    folder, swapped, guests = mixed
    corpus = load(folder, max_left_out=0.7, speaker_model="cepstral")
    assert {clip.name for clip in corpus.clips} == transcripts(folder).keys() - {*swapped, *guests}
    assert all(f"left out {name}: " in caplog.text for name in swapped + guests)
    assert f"That is the text of {swapped[1]}" in caplog.text


@pytest.mark.full
def test_a_text_from_nowhere_is_wrong_and_one_misheard_word_is_not(readers, texts_heard, tmp_path):
    texts = transcripts(readers[0])
    rows = {name: texts[name] for name in ("WS-09", "WS-10", "WS-11", "WS-15")}
    rows |= {"WS-09": texts["WS-09"].upper(), "WS-15": texts["WS-26"]}
    (tmp_path / "a.csv").write_text("".join(f"{n}|{t}\n" for n, t in rows.items()), "utf-8")
    report = tenuto.check(tmp_path / "a.csv", settings=CEPSTRAL | {"data.audio_root": readers[0]})
    assert named(report, "transcript") == {"WS-15"}


@pytest.mark.full
@torch.no_grad()
def test_whisper_is_run_as_transformers_runs_it_and_thin_padding_changes_little(readers):
    processor, model = whisper.Whisper("en", "tiny", "cpu")._loaded
    clip = clip_of(readers[0], "WS-15", 16000)
    features = processor(clip, sampling_rate=16000, return_tensors="pt").input_features
    tokens = processor.tokenizer(" The statute would apply", return_tensors="pt").input_ids
    theirs = model(features, decoder_input_ids=tokens).logits.log_softmax(2)

    def ours(spoken):
        encoded = whisper_passes.encode(model.get_encoder(), features[0], spoken)
        decoder = whisper_passes.Decoder(model, [encoded])
        steps = [decoder.logits_after(part) for part in (tokens[:, :3], tokens[:, 3:])]
        return torch.cat(steps, 1).log_softmax(2), len(encoded.frames)

    torch.testing.assert_close(ours(1500)[0], theirs, atol=2e-3, rtol=0)
    thin, frames = ours(len(clip) // 320)
    assert frames < 300
    assert (theirs.exp() * (theirs - thin)).sum(2)[0, 2:].mean() < 0.05


@pytest.mark.full
def test_a_clip_is_heard_alike_alone_and_beside_shorter_and_longer_ones(readers):
    listener, speech = whisper.Whisper("en", "tiny", "cpu"), clip_of(readers[0], "WS-15", 16000)
    clips = [speech[: round(len(speech) * share)] for share in (1, 0.3, 0.6, 0.15)]
    together, alone = listener.transcribe(clips), [listener.transcribe([c])[0] for c in clips]
    assert [each.text for each in together] == [each.text for each in alone]
    assert [each.confidence for each in together] == pytest.approx(
        [each.confidence for each in alone], abs=1e-3
    )
    assert len({len(each.text.split()) for each in together}) > 2
