"""Install a wheel and then the git URL outside the checkout, and use each: `make install-check`.

Both are of the last commit. Only the base requirements are installed.
"""

import os
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

from tests.support import ROOT, write_dataset

CONSTRAINTS = ["-c", ROOT / "constraints.txt"]


def run(folder, *command, exit_code=0):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=environment | {"TENUTO_CACHE": str(folder / "cache"), "COLUMNS": "300"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == exit_code, done.stdout[-4000:]
    return done.stdout


def seconds_to_help(folder, tenuto):
    began = time.perf_counter()
    run(folder, tenuto, "--help")
    return time.perf_counter() - began


def install_and_use(folder, requirement):
    venv.create(folder / "environment", with_pip=True)
    programs = folder / "environment" / ("Scripts" if os.name == "nt" else "bin")
    run(folder, programs / "pip", "install", *CONSTRAINTS, requirement)
    tenuto, data = programs / "tenuto", write_dataset(folder / "data")
    run(folder, tenuto, "train", data, "--preset=tiny", "--steps=4", "--out=run")
    run(folder, tenuto, "say", "run", "Hello.", "--out=hello.wav")
    run(folder, tenuto, "export", "run", "--format=piper", "--out=voices")
    (voice,) = folder.glob("voices/*.onnx")
    run(folder, programs / "python", "-m", "piper", "-m", voice, "-f", "piper.wav", "--", "Hello.")
    assert all((folder / name).stat().st_size > 1000 for name in ("hello.wav", "piper.wav"))
    assert (folder / "run/report.html").is_file()
    assert "tenuto[" in run(folder, tenuto, "prepare", "hello.wav", "--out=clips", exit_code=2)

    size = sum(path.lstat().st_size for path in programs.parent.rglob("*"))
    help_seconds = sorted(seconds_to_help(folder, tenuto) for _ in range(5))[2]
    print(f"{folder.name}: works; {size / 1e9:.2f} GB; --help in {help_seconds:.2f} s", flush=True)


def main():
    with tempfile.TemporaryDirectory() as name:
        scratch, address = Path(name), f"git+{ROOT.as_uri()}"
        run(scratch, sys.executable, "-m", "pip", "wheel", "--no-deps", address)
        install_and_use(scratch / "wheel", *scratch.glob("*.whl"))
        install_and_use(scratch / "git", address)


if __name__ == "__main__":
    main()
