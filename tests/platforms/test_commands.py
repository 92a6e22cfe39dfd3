"""The commands that Tenuto tells its user to run."""

import re
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tenuto import errors, shell
from tests.docs.pages import text_of


def test_a_posix_shell_gets_each_word_as_it_was():
    words = ["a b", "tenuto[ja]", "it's", 'a "b"', "$HOME", "`id`", "a\\", "*", "~", "", "é;#"]
    line = shell.command_line("printf", "%s\n", *words)
    assert subprocess.check_output(["sh", "-c", line], encoding="utf-8").splitlines() == words


@pytest.mark.parametrize(
    ("python", "begins"),
    [
        (r"C:\tenuto\python.exe", r"C:\tenuto\python.exe"),
        (r"C:\Users\Ann Lee\python.exe", r'cmd /c call "C:\Users\Ann Lee\python.exe"'),
    ],
)
def test_on_windows_a_command_never_begins_with_a_quote(python, begins, monkeypatch):
    monkeypatch.setattr(shell, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(sys, "executable", python)
    assert errors.install_command("ja") == f'{begins} -m uv pip install "tenuto[ja]"'


@pytest.mark.parametrize(
    ("command", "answer"),
    [
        (errors.install_command("coqui"), "no changes"),
        # Offline, uv gets as far as wanting another torch.
        (errors.torch_command("cu126"), "torch was not found in the cache"),
    ],
    ids=["extra", "torch"],
)
def test_uv_understands_the_advice(command, answer):
    offline = f"{command} --dry-run --offline --no-cache"
    done = subprocess.run(offline, shell=True, capture_output=True, text=True)
    assert answer in done.stderr


def test_uv_understands_the_readmes_install_lines():
    lines = re.findall(r"`(uv venv .*)`", text_of("README.md"))
    assert len(lines) == 3
    for command in {command for line in lines for command in line.split(" && ")[:-1]}:
        words = [sys.executable, "-m", *shlex.split(command), "--help"]
        assert subprocess.run(words, capture_output=True).returncode == 0, command
