"""The exports for Kokoro's runtimes, on tiny models."""

import logging
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import tenuto
from tenuto.errors import ExportError, InputError
from tenuto.models.clips import UNNAMED_SPEAKER
from tenuto.models.styletts2.convert import graph_check, kokoro_graph, onnx_exports
from tenuto.models.styletts2.convert.kokoro_formats import FORMATS
from tenuto.models.styletts2.kokoro_voice import KokoroVoice
from tenuto.models.styletts2.networks.model import DISCRIMINATORS, KOKORO_PARTS
from tenuto.models.styletts2.style_packs import sampled_packs
from tenuto.models.styletts2.voice import StyleTts2Voice
from tests.models.styletts2.models import HIFIGAN, small_model
from tests.models.styletts2.small_kokoro import pack, small_kokoro
from tests.support import contents


@pytest.fixture(scope="module")
def model():
    return small_kokoro((*KOKORO_PARTS, *DISCRIMINATORS), longest_duration=8, bert_heads=2)


@pytest.fixture
def export(model, monkeypatch, tmp_path):
    """Exports the model as the run `source`, with the packs of these seeds."""
    (data := tmp_path / "espeak").mkdir()
    (data / "phontab").write_text("in place of hundreds of files")
    monkeypatch.setattr(onnx_exports, "ESPEAK_DATA_DIR", data)

    def run(source, format, seeds, is_stock_model=False, name=None):
        packs = {speaker: pack(model, seed) for speaker, seed in seeds.items()}
        voice = KokoroVoice(model, packs, is_stock_model=is_stock_model)
        monkeypatch.setattr("tenuto.workflows.exporting.load_voice", lambda _: voice)
        return tenuto.export(source, format, tmp_path / "out", name=name)

    return run


def weights_of(model):
    """With weight norm folded in, and without the pooler, which nothing runs."""
    layers = {
        name: layer for name, layer in model.named_modules() if "parametrizations" not in name
    }
    folded = {name: layer.weight for name, layer in layers.items() if hasattr(layer, "weight")}
    plain = {name: each for name, each in model.state_dict().items() if "original" not in name}
    return {name: each for name, each in (plain | folded).items() if "pooler" not in name}


def files_of(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*.*")}


def test_the_graph_takes_any_length_and_speed_and_draws_noise(model, export):
    path = export("mine", "kokoro-onnx", {UNNAMED_SPEAKER: 1})
    assert files_of(path.parent) == {"mine.onnx", "voices.npz", "mine.bin", "mine.licence.txt"}
    onnx.checker.check_model(path, full_check=True)
    session, rows = (
        onnxruntime.InferenceSession(path),
        np.load(path.with_name("voices.npz"))["mine"],
    )
    assert np.array_equal(rows[:, 0], pack(model, 1))
    assert path.with_suffix(".bin").read_bytes() == rows.tobytes()
    for length, speed in ((model.spec.most_symbols, 4.0), (3, 0.5)):
        ids, style = model.spec.encode(("ab c" * length)[:length]), rows[length - 1]
        feed = {"input_ids": np.array([ids]), "style": style, "speed": np.float32([speed])}
        waveform, durations = session.run(None, feed)
        assert waveform.shape == (1, 600 * durations.sum())
    ours = model.speak(ids, lambda _: torch.from_numpy(style), speed=speed)
    assert ours.durations.tolist() == durations.tolist()
    assert not np.array_equal(session.run(None, feed)[0], waveform)


def test_the_sources_phases_are_torchs_and_not_a_turn_away(model):
    session = graph_check._session_with_inner_values(kokoro_graph.to_onnx(model))
    feed = {"input_ids": np.array([[0, 50, 0]]), "style": pack(model, 1)[:1].numpy()}
    source, spectrum = session.run(["source", "spectrum"], feed | {"speed": np.float32([1])})
    expected = model.decoder.vocoder.stft(torch.from_numpy(source)).angle()
    assert (
        (torch.from_numpy(spectrum).chunk(2, 1)[1] - expected).abs() > 0.1
    ).float().mean() < 3e-3


@pytest.mark.parametrize(
    ("spoiled", "named"),
    [
        ("predictor.duration_output.bias", "durations"),
        ("predictor.pitch.output.bias", "pitch"),
        ("decoder.vocoder.source.mix.bias", "harmonics"),
        ("RandomNormalLike", "noise"),
        ("decoder.vocoder.output.bias", "waveform"),
    ],
)
def test_a_graph_that_differs_is_discarded(export, monkeypatch, tmp_path, spoiled, named):
    def spoil(model):
        network = kokoro_graph.to_onnx(model)
        for item in network.graph.initializer:
            if item.name == spoiled:
                item.raw_data = (np.frombuffer(item.raw_data, "f4") + 1).tobytes()
        for node in network.graph.node:
            if node.op_type == spoiled:
                node.attribute[0].f /= 2
        return network

    monkeypatch.setattr(onnx_exports, "to_onnx", spoil)
    with pytest.raises(ExportError, match=named):
        export("mine", "kokoro-onnx", {UNNAMED_SPEAKER: 1})
    assert not list((tmp_path / "out").iterdir())


def test_sherpa_gets_each_speakers_row_for_n_symbols_at_n(model, export):
    path = export("pair", "sherpa-onnx", {"Ana": 1, "Zoë, B": 2})
    metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    assert (metadata["n_speakers"], metadata["speaker_names"]) == ("2", "Ana,Zoë_B")
    shape = [2, *map(int, metadata["style_dim"].split(","))]
    voices = np.fromfile(path.with_name("voices.bin"), "<f4").reshape(shape)
    assert np.array_equal(voices[1, 1:, 0], pack(model, 2)[:-1])
    assert "\n  16\n" in path.with_name("tokens.txt").read_text()
    with pytest.raises(InputError, match="an export for sherpa-onnx"):
        tenuto.load_voice(path)


def test_a_voice_for_the_published_model_is_only_voice_files(model, export, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "tenuto"):
        paths = [export("pair", format, {"Ana": 1, "file": 2}, True) for format in FORMATS]
    out = tmp_path / "out"
    assert paths == [out / "voices/Ana.pt", out / "voices.npz", out / "voices.bin"]
    assert {Path(name).suffix for name in files_of(out)} == {".pt", ".bin", ".npz", ".txt"}
    assert (out / "pair.licence.txt").is_file()
    for place in ("api/src/voices/v1_0", "kokoro-js", "kokoro-multi-lang-v1_0", "1 for file"):
        assert place in caplog.text
    assert torch.equal(torch.load(out / "voices/file.pt"), pack(model, 2)[:, None])
    joined = np.fromfile(paths[2], "<f4").reshape(53, *pack(model, 2).shape)
    assert np.array_equal(joined[1, 1:], pack(model, 2)[:-1])
    voice = KokoroVoice(model, {}, is_stock_model=True)
    assert list(voice.stock_packs("en-us", out)) == ["Ana", "file"]
    with pytest.raises(InputError, match="room for 53 voices, not 54"):
        export("crowd", "sherpa-onnx", {str(n): n for n in range(54)}, True)


def test_exports_share_a_folder_and_open_again(model, export, tmp_path):
    def visible():
        return {
            path: held for path, held in contents(tmp_path / "out").items() if path.stem[0] != "."
        }

    for format in FORMATS:
        export("ana", format, {UNNAMED_SPEAKER: 1})
    before = visible()
    paths = [export("bo", format, {UNNAMED_SPEAKER: 2}) for format in FORMATS]
    assert export("cy", "kokoro-onnx", {UNNAMED_SPEAKER: 3}, True).name == "cy.voices.npz"
    assert before.items() <= visible().items()
    assert {"bo.voices.npz", "bo-sherpa.voices.bin"} < files_of(tmp_path / "out")
    for voice in map(tenuto.load_voice, paths[:2]):
        assert voice.model.spec.architecture.bert_heads == 2
        assert torch.equal(voice.stock_packs("en-us", None)["bo"], pack(model, 2))
        theirs, ours = weights_of(voice.model), weights_of(model)
        torch.testing.assert_close(theirs, {name: ours[name] for name in theirs})
    assert (
        export("ana", "kokoro-onnx", {UNNAMED_SPEAKER: 5}, True, "late").name == "late.voices.npz"
    )
    # After more training, each replaces its own files.
    for format in FORMATS:
        export("ana", format, {UNNAMED_SPEAKER: 4})
    assert np.array_equal(np.load(tmp_path / "out/voices.npz")["ana"][:, 0], pack(model, 4))


def test_a_styletts2_voice_has_a_style_for_each_length(tmp_path):
    model = small_model(**HIFIGAN, longest_duration=4)
    model.spec = model.spec.model_copy(update={"like_the_demos": True})
    path = StyleTts2Voice(model).write("kokoro-onnx", tmp_path, "mine")
    rows = np.load(path.with_name("voices.npz"))["mine"][:, 0]
    assert len({rows[row].tobytes() for row in (5, 20, 60, 190)}) == 4
    assert np.abs(np.diff(rows, axis=0)).max() < 0.2 * np.ptp(rows, axis=0).max()
    model.spec = model.spec.model_copy(update={"learned": ("acoustic", "prosody")})
    assert torch.equal(sampled_packs(model, {"ana": pack(model, 1)[:1]})["ana"], pack(model, 1)[:1])
