"""Both kinds of export, from Kokoro's published weights, in the three runtimes."""

import json
import shutil

import pytest
import torch

import tenuto
from tenuto.models.styletts2.convert.kokoro_formats import FORMATS
from tenuto.models.styletts2.kokoro_voice import KokoroVoice
from tenuto.workflows.licensing import licence_of
from tests.support import LJSPEECH, run_peer

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("ljspeech", "peers")]

RAISED_HERTZ = 40


def test_each_runtime_speaks_the_chosen_speaker_with_the_exported_weights(tmp_path):
    published = tenuto.load_voice("kokoro")
    stock = published.stock_packs("en-us", LJSPEECH.with_name("kokoro-voices"))
    model, packs = published.model, {"woman": stock["af_heart"], "man": stock["am_michael"]}
    folders = [tmp_path / name for name in ("stock", "pack", "weights")]
    for folder in folders:
        folder.mkdir()
    weights = published.write("kokoro", folders[0], "stock")
    assert tenuto.load_voice(weights).is_stock_model
    assert licence_of(str(weights)).terms == "Apache-2.0"
    for format in FORMATS:
        KokoroVoice(model, packs, is_stock_model=True).write(format, folders[1], "pair")
    with torch.no_grad():
        model.predictor.pitch.output.bias += RAISED_HERTZ
    for format in FORMATS:
        KokoroVoice(model, packs, is_stock_model=False).write(format, folders[2], "pair")
    assert not tenuto.load_voice(folders[2]).is_stock_model
    del published, model

    options = "--stock-weights", weights, "--speaker", "man", "--speaker-id", 1, "--phrases", 2
    printed = run_peer("-m", "benchmarks.voice.phrases", *folders[1:], *options)
    shutil.rmtree(tmp_path)
    print(printed)
    rows = [json.loads(line) for line in printed.splitlines()]
    assert [row["phrases_heard"] for row in rows] == [2] * 6
    for unchanged, raised in zip(rows[:3], rows[3:], strict=True):
        assert unchanged["pitch_hz"] < 160
        assert 0.5 < (raised["pitch_hz"] - unchanged["pitch_hz"]) / RAISED_HERTZ < 1.5
