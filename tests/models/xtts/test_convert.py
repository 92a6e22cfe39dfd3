import gzip
import hashlib
import json
import os
import shutil
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest
import torch

import tenuto
from tenuto.errors import ExportError, InputError
from tenuto.models.xtts.convert import coqui_export
from tenuto.models.xtts.convert.coqui_export import dvae_tensors
from tenuto.models.xtts.convert.names import MODEL_NAMES, to_theirs
from tenuto.models.xtts.networks.model import Xtts
from tenuto.models.xtts.spec import Architecture, VoiceSpec
from tenuto.models.xtts.text.vocabulary import Vocabulary
from tenuto.models.xtts.training.presets import PRESETS
from tenuto.weights import hub
from tenuto.weights.loading import Unfilled
from tests.models.xtts.models import train
from tests.support import ROOT, assert_same_tensors, relative_error

KEYS = ROOT.parent / "shared/facts/xtts-keys.json.gz"


@pytest.fixture
def folder(published, tmp_path):
    """A copy to spoil. The large file is a link, so it may only be replaced."""
    (copy := tmp_path / "model").mkdir()
    for file in published[0].iterdir():
        (os.link if file.name == "model.pth" else shutil.copy)(file, copy / file.name)
    return copy


def stored_tensors(folder):
    tensors = torch.load(folder / "model.pth")["model"]
    (folder / "model.pth").unlink()
    return tensors


def edit_config(folder, **arguments):
    config = json.loads((folder / "config.json").read_text())
    config["model_args"] |= arguments
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.skipif(not KEYS.exists(), reason=f"needs {KEYS}")
def test_v2_has_the_names_and_shapes_of_the_reference():
    reference, blank = json.loads(gzip.decompress(KEYS.read_bytes())), Vocabulary.blank()
    letters = "".join(chr(0x4E00 + n) for n in range(6681 - blank.size - 1))
    sizes = Architecture(**PRESETS["v2"].get("architecture", {}))
    spec = VoiceSpec(architecture=sizes, tokenizer=blank.extended([letters], "en", 0).description)
    # Never written to, so the weights take no memory.
    with Unfilled():
        model = Xtts(spec, ["dvae"])
    speaking = {
        n: t for n, t in model.state_dict().items() if not n.startswith(("dvae", "speakers"))
    }
    files = {"model.pth": to_theirs(MODEL_NAMES, speaking), "dvae.pth": dvae_tensors(model.dvae)}
    for file, tensors in files.items():
        assert {name: list(t.shape) for name, t in tensors.items()} == reference[file]


def test_an_export_reads_back_as_the_same_voice(published, dataset):
    folder, model = published
    loaded = tenuto.load_voice(folder).model
    for part in ("gpt", "dvae"):
        assert_same_tensors(getattr(loaded, part).state_dict(), getattr(model, part).state_dict())
    assert (loaded.spec.sampling, loaded.spec.licence) == (model.spec.sampling, "Not for profit.")
    assert loaded.spec.architecture.decoder_channels == 512
    assert relative_error(coqui_export._probe(loaded), coqui_export._probe(model).detach()) < 1e-5


def test_an_export_that_differs_is_discarded(base_run, tmp_path, monkeypatch):
    def spoiled(model, real=coqui_export.model_tensors):
        tensors, name = real(model), "hifigan_decoder.waveform_decoder.conv_post.weight"
        return tensors | {name: -tensors[name]}

    monkeypatch.setattr(coqui_export, "model_tensors", spoiled)
    with pytest.raises(ExportError, match="differs from the model's"):
        tenuto.export(base_run, "xtts", tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_trainers_checkpoint_finds_its_files_after_the_tree_has_moved(folder, published):
    tensors = stored_tensors(folder)
    tensors |= {"gpt.gpt.wte.weight": tensors["gpt.mel_embedding.weight"]}
    stored = {f"xtts.{name}": tensor for name, tensor in tensors.items()}
    stored |= {f"dvae.{name}": t for name, t in torch.load(folder / "dvae.pth").items()}
    edit_config(folder, tokenizer_file="C:\\Users\\ana\\model\\vocab.json")
    (run := folder.parent / "run").mkdir()
    config = json.loads((folder / "config.json").read_text())
    torch.save({"model": stored, "config": config, "optimizer": {}}, run / "checkpoint_5.pth")
    loaded = tenuto.load_voice(run / "checkpoint_5.pth").model
    assert_same_tensors(loaded.dvae.state_dict(), published[1].dvae.state_dict())


def test_loading_is_strict(folder):
    tensors = stored_tensors(folder) | {"gpt.extra": torch.zeros(1)}
    del tensors["gpt.mel_head.bias"]
    torch.save({"model": tensors}, folder / "model.pth")
    with pytest.raises(InputError, match=r"missing: gpt.code_head.bias; unexpected: gpt.extra"):
        tenuto.load_voice(folder)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("dvae.pth", {}, "dvae.pth: does not hold named tensors"),
        ("mel_stats.pth", torch.ones(3), "of another shape"),
        ("speakers_xtts.pth", {"Ana": {"x": torch.ones(3)}}, "'Ana' is not a speaker"),
        ("vocab.json", "{}", "vocab.json: not an XTTS vocabulary"),
        ("vocab.json", Vocabulary.blank().description, "Use the vocabulary that the model"),
        ("vocab.json", None, "needs its vocab.json"),
        ("config.json", None, "needs its config.json"),
        ("model.pth", None, "holds no model.pth"),
        ("model.pth", "version https://git-lfs", "not a readable torch checkpoint"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_wrong_file_is_named(folder, file, content, message):
    (folder / file).unlink()
    if isinstance(content, str):
        (folder / file).write_text(content)
    elif content is not None:
        torch.save(content, folder / file)
    with pytest.raises(InputError, match=message):
        tenuto.load_voice(folder)


def test_a_config_of_another_model_is_refused(folder):
    edit_config(folder, gpt_num_audio_tokens=8194)
    with pytest.raises(InputError, match="gpt_num_audio_tokens is 8194, but these weights need 34"):
        tenuto.load_voice(folder)


def test_without_its_dvae_a_model_loads_but_does_not_train(folder, dataset, tmp_path):
    (folder / "dvae.pth").unlink()
    with pytest.raises(InputError, match=r"training needs its dvae\.pth"):
        train(dataset, tmp_path / "run", base=folder, steps=2)


@pytest.fixture
def local_hub(folder, tmp_path, monkeypatch, caplog):
    """Serves `folder` as any repository. Gives the log as it stood at each request."""
    logs = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            logs.append(caplog.text)
            file = folder / self.path.rpartition("/")[2]
            self.send_response(200 if file.is_file() else 404)
            self.send_header("X-Repo-Commit", "c" * 40)
            if file.is_file():
                self.send_header("ETag", hashlib.sha1(file.name.encode()).hexdigest())
                self.send_header("Content-Length", str(file.stat().st_size))
            else:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            return file

        def do_GET(self):
            if (file := self.do_HEAD()).is_file():
                self.wfile.write(file.read_bytes())

        def log_message(self, *_): ...

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(hub, "hf_hub_download", partial(hub.hf_hub_download, endpoint=endpoint))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        yield logs
        server.shutdown()


def test_the_licence_is_shown_before_a_download(local_hub, folder):
    (folder / "speakers_xtts.pth").unlink()
    model = tenuto.load_voice("xtts:v2").model
    assert "non-commercial use only" in local_hub[0]
    assert model.dvae
    assert model.spec.licence == "Not for profit."
    with pytest.raises(InputError, match="Write xtts:v2 or xtts:OWNER/NAME"):
        tenuto.load_voice("xtts:../v3")
