"""The README's install lines need no compiler, on each system and Python that the docs name."""

import os
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.full

SYSTEMS = ("x86_64-pc-windows-msvc", "aarch64-apple-darwin", "x86_64-manylinux_2_28")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = sorted(PROJECT["optional-dependencies"].keys() - {"dev", "ja"})


def resolve(system, python, extras, *options):
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "-cconstraints.txt"]
    command += [f"--python-platform={system}", f"--python-version={python}", "--only-binary=:all:"]
    # Otherwise it would fetch an interpreter of that version, which resolving does not need.
    command += [f"--python={sys.executable}", "--no-python-downloads"]
    return subprocess.run(
        [*command, *(f"--extra={extra}" for extra in extras), *options],
        cwd=ROOT,
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"},
        capture_output=True,
        text=True,
    )


def failures(pythons, extras, *options):
    """Several at once, since each mostly waits for the registry."""
    with ThreadPoolExecutor(4) as pool:
        jobs = {
            place: pool.submit(resolve, *place, extras, *options)
            for place in product(SYSTEMS, pythons)
        }
    return {place: job.result().stderr for place, job in jobs.items() if job.result().returncode}


def test_everything_but_japanese_has_a_wheel():
    assert failures(["3.11", "3.12", "3.13", "3.14"], EXTRAS) == {}


def test_japanese_lacks_only_the_wheel_of_its_dictionary(tmp_path):
    (excluded := tmp_path / "excluded.txt").write_text("unidic-lite")
    assert failures(["3.11", "3.12"], ["ja"], f"--excludes={excluded}") == {}
    assert "unidic-lite" in resolve(SYSTEMS[0], "3.11", ["ja"]).stderr.partition("No solution")[2]
