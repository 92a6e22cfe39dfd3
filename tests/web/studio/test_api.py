import shutil
import subprocess
import sys

import numpy as np
import pytest
from starlette.testclient import TestClient

import tenuto
from tenuto.data.manifest import read_listing
from tenuto.data.preparing.aside import set_aside
from tenuto.data.preparing.journal import Transcript, opened
from tenuto.data.settings import DataSettings
from tenuto.web.guard import Guard
from tenuto.web.studio.app import LIMITS, make_app
from tenuto.workflows.workspace.reviewing import check_for_review
from tests.support import TEXTS, contents, hum, summary, write_dataset
from tests.web.studio.running import Studio, as_take, until

DATA, RUN = {"dataset": "data"}, {"run": "runs/mine"}
TAKE = as_take(np.pad(hum(1), 5000))


@pytest.fixture
def root(tmp_path):
    return write_dataset(tmp_path / "studio/data").parent


@pytest.fixture
def client(root):
    return TestClient(Guard(make_app(root), token=None, limits=LIMITS), "http://localhost/api/")


@pytest.fixture
def run(root, tiny_run):
    return shutil.copytree(tiny_run, root / "runs/mine")


def test_it_finds_datasets_and_runs_of_any_layout(client, root, run):
    for name, lists in {"a/named": ["lines.txt"], "split": ["train.txt", "val.txt"]}.items():
        manifest = write_dataset(root / name) / "metadata.csv"
        for each in lists:
            shutil.copy(manifest, root / name / each)
        manifest.unlink()
    for speaker in ("ann", "bob"):
        for clip in shutil.copytree(root / "data/wavs", root / "tree" / speaker).iterdir():
            clip.with_suffix(".txt").write_text("Hello.")
    (root / "notes.txt").write_text("Buy a microphone.")
    found = client.get("contents").json()
    assert found["runs"] == ["runs/mine"]
    assert found["datasets"] == [
        *("a/named", "data", "split/train.txt", "split/val.txt", "tree", "tree/ann", "tree/bob")
    ]
    for name in found["datasets"]:
        assert client.get("amount", params={"dataset": name}).json()["clips"] in (6, 12)


def test_the_folder_may_be_a_dataset_itself(root):
    client = TestClient(make_app(root / "data"), "http://localhost/api/")
    take = {"dataset": ".", "name": "take-1", "text": "Hello again."}
    client.post("take", params=take, content=TAKE).raise_for_status()
    assert client.get("contents").json()["datasets"] == ["."]


def test_the_page_allows_only_its_own_code(client):
    page = client.get("http://localhost/")
    assert "default-src 'none'; script-src 'self';" in page.headers["content-security-policy"]
    assert client.get("http://localhost/dom.js").headers["content-type"].startswith("text/javas")
    assert client.get("http://localhost/..%2Fapp.py").status_code == 404
    assert client.get("contents", headers={"origin": "http://example.test"}).status_code == 403


def test_no_name_leads_out_of_the_folder(client, root, run, tmp_path):
    outside = write_dataset(tmp_path / "outside")
    (root / "link").symlink_to(outside)
    (run / "samples/step-99").symlink_to(outside)
    before = contents(outside)
    for name in (
        "../outside",
        str(outside),
        "link",
        "data/../../outside",
        "..\\x",
        "\0",
        "a" * 999,
    ):
        for path, kind in (("clips", "dataset"), ("run", "run")):
            assert client.get(path, params={kind: name}).status_code == 400
    for name in ("../new", "data", "CON", ".hidden", ""):
        assert client.post("datasets", json={"name": name, "language": "de"}).status_code == 400
    assert "outside" in client.get("run/sample", params=RUN).text
    take = DATA | {"name": "take-../../x", "text": "Hello."}
    assert client.post("take", params=take, content=TAKE).status_code == 400
    upload = DATA | {"batch": "b", "name": "../../../../../outside/x.wav"}
    assert client.post("upload/recording", params=upload, content=TAKE).status_code == 200
    start = {"name": "new", "base": str(outside), "minutes": 1}
    assert "not a base" in client.post("runs", params=DATA, json=start).text
    (root / "data/metadata.csv").write_text(f"{outside}/wavs/c0.wav|Hello.\n")
    (clip,) = client.get("clips", params=DATA).json()["clips"]
    assert client.get("clip/sound", params=DATA | {"id": clip["id"]}).status_code == 400
    assert "outside" in client.post("runs", params=DATA, json=start | {"base": "trial"}).text
    assert contents(outside) == before


def test_limits_are_refused_before_any_work(client, root, run):
    too_long = {"voice": "step-6", "text": "a" * 1001}
    assert "1,000 characters" in client.post("say", params=RUN, json=too_long).text
    assert client.post("say", params=RUN, content=b" " * 2**17).status_code == 413
    upload = DATA | {"batch": "b", "name": "a.wav"}
    large = {"content-length": str(5 * 2**30)}
    assert "4 GB" in client.post("upload/recording", params=upload, headers=large).text
    assert "not audio" in client.post("upload/recording", params=upload | {"name": "a.exe"}).text
    assert list(root.glob(".studio/uploads/*/*/*")) == []


def test_doubtful_clips_come_first_until_they_are_mended(client, root):
    texts = [*TEXTS[:3], "One, 2.", *TEXTS[4:]]
    (root / "data/metadata.csv").write_text("".join(f"c{n}|{t}\n" for n, t in enumerate(texts)))
    assert not client.get("clips", params=DATA).json()["is_checked"]
    check_for_review(str(root), "data", transcripts=False)
    found = client.get("clips", params=DATA).json()
    assert found["is_checked"]
    (digits,) = [clip for clip in found["clips"] if "has digits" in " ".join(clip["doubts"])]
    mended = client.post(
        "clip/text", params=DATA | {"id": digits["id"]}, json={"text": "One, two."}
    )
    assert mended.json()["doubts"] == []
    assert client.get("clips", params=DATA).json()["clips"][-1]["name"] == "c3"


def test_a_clip_that_prepare_set_aside_is_heard_and_taken_back(client, root):
    (root / "data/.prepare").mkdir()
    with opened(root / "data") as journal:
        journal.note(Transcript(name="00001_guest", text="Hi there.", confidence=1, doubts=()))
        shutil.copy(root / "data/wavs/c0.wav", root / "data/wavs/00001_guest.wav")
        set_aside(root / "data", journal, {"00001_guest": "it is another voice"})
    clip = client.get("clips", params=DATA).json()["clips"][-1]
    assert (clip["place"], clip["doubts"]) == ("set-aside", ["It is another voice."])
    assert client.get("clip/sound", params=DATA | {"id": clip["id"]}).content.startswith(b"RIFF")
    assert client.post("clip/put-back", params=DATA | {"id": clip["id"]}).json()["place"] == "in"
    assert (root / "data/metadata.csv").read_text().endswith("00001_guest|Hi there.\n")
    client.post("undo", params=DATA).raise_for_status()
    assert client.get("clips", params=DATA).json()["clips"][-1]["place"] == "left-out"


def test_another_language_reads_from_a_text(client):
    new = {"dataset": client.post("datasets", json={"name": "Jörg", "language": "de"}).json()}
    assert client.get("prompts", params=new).json() is None
    text = "Die Tür ist grün. Wo wohnst du denn?".encode("cp1252")
    client.post("reading", params=new, content=text).raise_for_status()
    take = new | {"name": "take-1", "text": "Die Tür ist grün."}
    client.post("take", params=take, content=TAKE).raise_for_status()
    assert client.get("prompts", params=new).json() == ["Wo wohnst du denn?"]


def test_texts_that_are_not_english_wait_for_their_language(client, root):
    rows = "".join(f"c{number}|Дверь открыта, и идёт дождь.\n" for number in range(6))
    (root / "data/metadata.csv").write_text(rows, "utf-8")
    start = {"name": "mine", "base": "auto", "minutes": 1}
    assert "Choose their language" in client.post("runs", params=DATA, json=start).text
    client.post("language", params=DATA, json={"language": "ru"}).raise_for_status()
    assert not client.get("amount", params=DATA).json()["lacks_language"]


def test_a_pronunciation_is_heard_and_kept_beside_the_users_own(client, root, run):
    def said(text):
        return client.post("say", params=RUN, json={"voice": "step-6", "text": text}).content

    (root / "words.txt").write_bytes(b"# mine\r\nSQL|squeal\r\nGIF|jif\r\n")
    assert "ARPAbet" in client.post("words", params=RUN, json={"word": "a", "spoken": "K AE1"}).text
    client.post("words", params=RUN, json={"word": "SQL", "spoken": "sequel"}).raise_for_status()
    assert (root / "words.txt").read_bytes() == b"# mine\r\nGIF|jif\r\nSQL|sequel\r\n"
    assert said("SQL") == said("sequel") != said("squeal")
    for word in ("SQL", "GIF"):
        client.post("words", params=RUN, json={"word": word}).raise_for_status()
    assert said("SQL").startswith(b"RIFF")
    assert said("SQL") != said("sequel")


def test_a_run_from_the_command_line_is_shown_and_keeps_to_its_dataset(client, root, run):
    state = client.get("run", params=RUN).json()
    assert (state["status"], state["step"], state["sample"]["step"]) == ("finished", 6, 6)
    assert client.get("run/sample", params=RUN).content.startswith(b"RIFF")
    shutil.rmtree(run / "samples/step-6")
    assert client.get("run/sample", params=RUN | {"step": 6}).content.startswith(b"RIFF")
    write_dataset(root / "other", ["Quite another text."])
    refused = client.post("run/resume", params=RUN | {"dataset": "other"}, json={"minutes": 1})
    assert "Choose the dataset" in refused.text


@pytest.mark.full
def test_a_saved_take_survives_a_kill(root):
    studio = Studio(root)
    try:
        take = DATA | {"name": "take-1", "text": "Still here."}
        studio.client.post("take", params=take, content=TAKE).raise_for_status()
    finally:
        studio.close()
    assert read_listing(root / "data", DataSettings()).entries[-1].text == "Still here."
    assert tenuto.check(root / "data").clips[-1].seconds >= 1


@pytest.mark.full
def test_a_failure_shows_its_own_message(client, root):
    for clip in root.glob("data/wavs/*"):
        clip.write_bytes(b"no audio")
    start = {"name": "mine", "base": "trial", "minutes": 1}
    client.post("runs", params=DATA, json=start).raise_for_status()
    until(lambda: client.get("run", params=RUN).json()["status"] == "failed")
    assert "c0" in client.get("run", params=RUN).json()["detail"]


@pytest.mark.full
@pytest.mark.skipif(sys.platform == "win32", reason="only its own terminal can stop it there")
def test_a_run_in_a_terminal_is_followed_and_stopped(client, root):
    command = "train data --out runs/mine --preset tiny --minutes 9 --set log_every=1"
    quick = "--set rehearse=false --set evaluate_first=false"
    arguments = [sys.executable, "-m", "tenuto", *command.split(), *quick.split()]
    with subprocess.Popen(arguments, cwd=root) as process:
        try:
            until(lambda: any(root.glob("runs/mine/metrics.jsonl")))
            left = until(lambda: client.get("run", params=RUN).json()["seconds_left"])
            client.post("run/stop", params=RUN).raise_for_status()
            assert process.wait(60) == 143
        finally:
            process.kill()
    assert 0 < left < 540
    assert summary(root / "runs/mine")["status"] == "interrupted"
    assert client.get("run", params=RUN).json()["has_voice"]
