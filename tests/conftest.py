import ctypes
import gc
import os
import platform

import pytest
import torch
from hypothesis import HealthCheck, settings

import tenuto
from tenuto.data import listening, transcripts
from tests.support import CARD, LJSPEECH, PEERS_PYTHON, QUICK, write_dataset

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


# The full tests of these files need gigabytes. One worker takes them all, so that no two meet.
_LARGE = ("_parity.py", "test_kokoro.py", "test_kokoro_runtimes.py", "vits/test_training.py")
_LARGE += ("test_real_server.py",)
# Long groups come first and short ones last, so that both workers end together.
_FIRST = (
    "large",
    "simulated",
    "learning",
    "docs",
    "graphs",
    "peers",
    "vits",
    "styletts2",
    "quality",
    "xtts",
)
_FIRST += ("listening", "cli", "engine", "workflows", "data", "compat", "models", "stored", "gpu")


def _group(item):
    """A worker takes a group whole, so the fixtures that its tests share are made once."""
    if not item.get_closest_marker("full"):
        return item.path.parent.name
    if item.path.as_posix().endswith(_LARGE):
        return "large"
    return f"{item.path.parent.name}-{item.path.stem.removeprefix('test_')}"


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
    items.sort(key=lambda item: [*(part in _group(item) for part in _FIRST), True].index(True))


def pytest_collection_finish():
    # Otherwise each collection of garbage walks the objects of every imported library.
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and CARD == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENUTO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _texts_unheard():
    """Whisper would be downloaded, and hear every dataset of real speech."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(listening, "wrong_texts", lambda *_: ())
        yield


@pytest.fixture
def texts_heard(monkeypatch):
    monkeypatch.setattr(listening, "wrong_texts", transcripts.wrong_texts)


@pytest.fixture(autouse=True)
def _memory_returned(request):
    """After a full-size model glibc keeps gigabytes, which the other worker may need."""
    yield
    if request.node.get_closest_marker("full") and platform.libc_ver()[0] == "glibc":
        gc.collect()
        ctypes.CDLL("libc.so.6").malloc_trim(0)


@pytest.fixture(scope="session")
def ljspeech():
    if not LJSPEECH.is_dir():
        pytest.skip(f"needs real speech in {LJSPEECH}")
    return LJSPEECH


@pytest.fixture(scope="session")
def readers(ljspeech):
    """A man's clips and a woman's."""
    return [ljspeech.parent / "readers" / name / "train" for name in ("ws", "lj")]


@pytest.fixture(scope="session")
def peers():
    if not PEERS_PYTHON.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the peers: make peers")


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("dataset"))


@pytest.fixture(scope="session")
def tiny_run(dataset, tmp_path_factory):
    """A finished run of one speaker. Tests must not change it."""
    run = tmp_path_factory.mktemp("runs") / "my-voice"
    tenuto.train(dataset, run, preset="tiny", steps=6, settings=QUICK | {"log_every": 2})
    return run


@pytest.fixture(scope="session")
def tiny_export(tiny_run, tmp_path_factory):
    return tenuto.export(tiny_run, "piper", tmp_path_factory.mktemp("export"))


@pytest.fixture(scope="session")
def two_speaker_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    data = write_dataset(folder / "data", speakers=["Ana", "Zoë B"])
    tenuto.train(data, folder / "run", preset="tiny", steps=3, settings=QUICK)
    return folder / "run"
