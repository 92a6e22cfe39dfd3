"""Helpers that tests in several folders use."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
import torch

ROOT = Path(__file__).parents[1]
LJSPEECH = ROOT.parent / "shared/data/ljspeech-mini"
READERS = ROOT.parent / "shared/data/readers"
UNSEEN = (ROOT / "benchmarks/unseen_sentences.txt").read_text().splitlines()
PEERS_PYTHON = ROOT / ".venv-peers/bin/python"

# With `cpu`, the GPU tests themselves can be tried without a card.
CARD = os.environ.get("TENUTO_TEST_DEVICE", "cuda")
LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "OMP_NUM_THREADS": "1",
}
AT_ONCE = {"rehearse": False, "evaluate_first": False, "quality.share": 0}
QUICK = {"batch_size": 2, "device": "cpu", "rehearse": False, "quality.share": 0}
TEXTS = ["Good morning.", "See you soon!", "Is it raining?", "One, two.", "A blue door.", "Hello."]


def hum(seconds, hertz=150.0, rate=22050):
    time = np.arange(round(seconds * rate)) / rate
    harmonics = sum(np.sin(2 * np.pi * hertz * k * time) / k for k in range(1, 8))
    return (0.2 * harmonics * (0.6 + 0.4 * np.sin(2 * np.pi * 3 * time))).astype(np.float32)


def write_dataset(folder, texts=TEXTS, speakers=None):
    (folder / "wavs").mkdir(parents=True)
    rows = []
    for index, text in enumerate(texts):
        samples = hum(0.8 + 0.1 * (index % 6), 120 + 15 * (index % 9))
        soundfile.write(folder / f"wavs/c{index}.wav", samples, 22050)
        speaker = [speakers[index % len(speakers)]] if speakers else []
        rows.append("|".join([f"c{index}", *speaker, text]))
    (folder / "metadata.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def summary(run):
    return json.loads((run / "summary.json").read_text())


def metrics(run, kind):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    text = (run / "metrics.jsonl").read_text()
    lines = [json.loads(line, parse_constant=refuse) for line in text.splitlines()]
    return [line for line in lines if line["kind"] == kind]


def assert_same_tensors(first, second):
    assert first.keys() == second.keys()
    assert [name for name in first if not torch.equal(first[name], second[name])] == []


def relative_error(actual, expected):
    return float((actual.detach() - expected).norm() / expected.norm())


def run_python(*arguments, python=sys.executable, **environment):
    """The standard output of a process that must succeed."""
    done = subprocess.run(
        [python, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=ROOT,
        env=os.environ | environment,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def run_peer(*arguments, **environment):
    # Two processes that fill one cache with librosa's kernels leave it in a state that crashes.
    kernels = PEERS_PYTHON.parents[1] / "kernels" / os.environ.get("PYTEST_XDIST_WORKER", "alone")
    own = {"TRAINER_TELEMETRY": "0", "NUMBA_CACHE_DIR": str(kernels)}
    return run_python(*arguments, python=PEERS_PYTHON, **own, **environment)


def run_coqui_oracle(*jobs):
    """In one process, since importing coqui-tts takes longer than most jobs."""
    run_peer("tests/peers/coqui_oracle.py", *(json.dumps(job, default=str) for job in jobs))


def judge(voice, sentences):
    """WER and pitch, by the benchmark's judges. `voice` is as for `benchmarks.voice`."""
    printed = run_peer("-m", "benchmarks.voice.sentences", voice, *sentences)
    print(voice.name, scores := json.loads(printed.splitlines()[-1]))
    return scores


def torchrun(nodes, processes):
    """Arguments for Python that start one node, which meets the others on a free local port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        endpoint = f"127.0.0.1:{probe.getsockname()[1]}"
    sizes = [f"--nnodes={nodes}", f"--nproc-per-node={processes}", "--local-addr=127.0.0.1"]
    return [
        "-m",
        "torch.distributed.run",
        *sizes,
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint={endpoint}",
    ]
