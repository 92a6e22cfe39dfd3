"""Kokoro's published weights in our modules, against onnxruntime and the kokoro package."""

import shutil
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile
import torch
from huggingface_hub import hf_hub_download

import tenuto
from tenuto.data.corpus import Clip
from tenuto.engine.runtime.hardware import Hardware, cpu_has_bf16
from tenuto.errors import InputError
from tenuto.models.styletts2 import symbols
from tenuto.models.styletts2.published_kokoro import PublishedKokoro
from tenuto.models.styletts2.training.kokoro.recordings import tracker_for
from tenuto.models.styletts2.training.kokoro.sketching import Sketcher
from tenuto.models.styletts2.training.kokoro.start import WAV2VEC2
from tenuto.models.styletts2.training.kokoro.stock import hear_the_stock
from tenuto.models.styletts2.training.kokoro.studying import Student
from tests.peers.noise import half_turns_alike, noise_by_shape
from tests.support import LJSPEECH, READERS, UNSEEN, judge, metrics, relative_error, run_peer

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


def test_a_reference_clip_is_refused(kokoro, dataset):
    with pytest.raises(InputError, match="cannot take a style from audio"):
        kokoro.say("Hello.", reference=dataset / "wavs/c0.wav")


def test_its_own_speech_in_another_voice_and_rhythm_is_aligned_to_a_frame(kokoro):
    packs = kokoro.stock_packs("en-us", AF_HEART.parent)
    sketcher = Sketcher(kokoro.model, Hardware.choose("cpu", "bf16" if cpu_has_bf16() else "fp32"))
    generator, clips, truths = torch.Generator().manual_seed(0), [], []
    with torch.no_grad():
        for text in SENTENCES[:3]:
            ids = inputs_for(kokoro.model, text)[1]
            encoded, style = sketcher.encode(reading := sketcher.read(ids), packs["am_adam"])
            # It drags at first and then hurries, so an even stretch cannot find the tokens.
            stretch = torch.linspace(1.6, 0.7, len(ids)) + 0.3 * torch.rand(
                len(ids), generator=generator
            )
            truths.append((sketcher.lengths(encoded) * stretch).round().clamp(min=1).long())
            samples = sketcher.voice(sketcher.sketch(reading, encoded, style, truths[-1]), style)[0]
            audio = SimpleNamespace(read=samples.numpy)
            clips.append(Clip(text, text, None, np.array(ids), audio, len(samples) // 600))
        few = {name: packs[name] for name in ("af_heart", "am_michael")}
        student = Student(sketcher, packs["am_michael"], tracker_for(clips))
        studies = list(student.studies(clips, hear_the_stock(sketcher, few, "test").sound_map))
    apart = [
        (s.durations - truth).cumsum(0)[1:-3] for s, truth in zip(studies, truths, strict=True)
    ]
    # Trimming moves a whole clip.
    errors = torch.cat([(each - each.median()).abs() for each in apart]).float()
    print(f"tokens end {errors.mean():.2f} frames from the truth, on average")
    assert errors.mean() < 0.7


def test_a_short_run_comes_nearer_to_a_real_person_and_stays_intelligible(peers, tmp_path):
    data = tmp_path / "data"
    shutil.copytree(READERS / "ws/train", data)
    (data / "metadata.csv").chmod(0o644)
    rows = sorted((data / "metadata.csv").read_text().splitlines(), key=len)[:12]
    (data / "metadata.csv").write_text("\n".join(rows))
    settings = {"voices": str(AF_HEART.with_name("am_michael.bin")), "slm.model": WAV2VEC2}
    settings |= {"rehearse": False, "quality.share": 0, "data.validation_clips": 2}
    run, options = tmp_path / "run", {"stages": ["pack", "sound"], "settings": settings}
    with patch("tenuto.models.styletts2.training.kokoro.validation.SAMPLES", 0):
        tenuto.train(data, run, base="kokoro", steps=18, **options)
    first, *_, last = metrics(run, "evaluation")
    for name in ("mel", "slm", "f0"):
        print(f"{name}: {first[f'validation/{name}']:.3f} to {last[f'validation/{name}']:.3f}")
        assert last[f"validation/{name}"] < 0.97 * first[f"validation/{name}"]
    voice = tenuto.load_voice(run)
    shutil.rmtree(run)
    for number, text in enumerate(SENTENCES[:3], 1):
        soundfile.write(tmp_path / f"{number}.wav", voice.say(text).samples, 24000)
    assert judge(tmp_path, SENTENCES[:3])["wer"] <= 0.1
