"""Kokoro's published weights in our modules, against onnxruntime and the kokoro package."""

import shutil
from unittest.mock import patch

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from huggingface_hub import hf_hub_download

import tenuto
from tenuto.errors import InputError
from tenuto.models.styletts2 import symbols
from tenuto.models.styletts2.published_kokoro import PublishedKokoro
from tests.peers.noise import half_turns_alike, noise_by_shape
from tests.support import LJSPEECH, UNSEEN, judge, relative_error, run_peer

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("ljspeech")]

REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
AF_HEART = LJSPEECH.with_name("kokoro-voices") / "af_heart.bin"
SENTENCES = UNSEEN[:5]
# The graph's inverse STFT does not divide by its windows' overlap.
GRAPH_GAIN = 1.5


@pytest.fixture(scope="module")
def kokoro():
    return tenuto.load_voice("kokoro")


def inputs_for(model, text):
    written = symbols.transcribe(text, "en-us", {}, "kokoro")
    table = torch.from_numpy(np.fromfile(AF_HEART, "<f4")).view(-1, 1, 256)
    return written, model.spec.encode(written), table[len(written) - 1]


def test_it_speaks_intelligibly(kokoro, peers, tmp_path):
    with patch("tenuto.workflows.speaking.load_voice", lambda _: kokoro):
        for number, text in enumerate(SENTENCES, 1):
            tenuto.say("kokoro", text, tmp_path / f"{number}.wav", speaker=str(AF_HEART))
    scores = judge(tmp_path, SENTENCES)
    assert scores["wer"] <= 0.05
    assert scores["voiced"] > 0.4


def test_it_agrees_with_onnxruntime(kokoro):
    graph, model = onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx")), kokoro.model
    reader = next(node for node in graph.graph.node if "noise_convs.0" in node.name)
    taps = ["/encoder/Clip_output_0", reader.input[0]]
    graph.graph.output.extend(onnx.ValueInfoProto(name=name) for name in taps)
    runtime = onnxruntime.InferenceSession(graph.SerializeToString())
    for text in SENTENCES[:2]:
        _, ids, style = inputs_for(model, text)
        feed = {"input_ids": np.array([ids]), "style": style.numpy(), "speed": np.ones(1, "f4")}
        waveform, durations, source = map(torch.from_numpy, runtime.run(None, feed))
        expected = waveform / GRAPH_GAIN
        ours = model.speak(ids, lambda _, style=style: style, noise=0)
        assert ours.durations.tolist() == durations[0].tolist()
        distance = 4 * (model.mel(ours.waveform[None]) - model.mel(expected)).abs().mean()

        # Without noise, much of the source's phase is rounding error. So take the graph's.
        hooks = [
            level.source_input.register_forward_pre_hook(lambda *_, source=source: source)
            for level in model.decoder.vocoder.levels
        ]
        same_source = model.speak(ids, lambda _, style=style: style, noise=0).waveform
        for hook in hooks:
            hook.remove()
        error = relative_error(same_source[20:-20], expected[0, 20:-20])
        print(f"log-mel distance {distance:.3f}; waveform error with one source {error:.1e}")
        assert distance < 0.2
        assert error < 1e-3


def test_the_export_speaks_alike_in_the_package_whose_file_we_read_back(kokoro, peers, tmp_path):
    (tmp_path / "voices").mkdir()
    shutil.copy(AF_HEART, tmp_path / "voices")
    (tmp_path / "out").mkdir()
    path = PublishedKokoro(kokoro.model, tmp_path / "x.onnx").write(
        "kokoro", tmp_path / "out", "heart"
    )
    written, ids, style = inputs_for(kokoro.model, "Good evening.")
    run_peer("-m", "tests.peers.kokoro_oracle", path, path.parent / "voices/af_heart.pt", written)
    theirs = torch.load(path.parent / "theirs/spoken.pt")
    with noise_by_shape(), half_turns_alike():
        read_back = tenuto.load_voice(path.parent / "theirs").model
        ours, again = (model.speak(ids, lambda _: style) for model in (kokoro.model, read_back))
    shutil.rmtree(tmp_path)
    error = relative_error(ours.waveform, theirs["waveform"])
    print(f"waveform error against the kokoro package {error:.1e}")
    assert torch.equal(ours.durations, theirs["durations"])
    assert error < 0.02
    assert torch.equal(ours.waveform, again.waveform)


def test_what_kokoro_cannot_do_is_refused(kokoro, dataset, tmp_path):
    with pytest.raises(InputError, match="cannot take a style from audio"):
        kokoro.say("Hello.", reference=dataset / "wavs/c0.wav")
    with pytest.raises(InputError, match=r"Kokoro cannot be trained from.*style encoders"):
        tenuto.train(dataset, tmp_path, base=f"kokoro:{REPOSITORY}")
