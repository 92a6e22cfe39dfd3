"""Each page's code blocks, run in order in an empty folder, as the page's reader would run them.

`small.py` shrinks each run. What cannot run offline is named here, and is still parsed.
"""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest
import soundfile
import typer
from torch.distributed.run import get_args_parser

import tenuto
from benchmarks.servers import running
from tenuto.cli import app
from tenuto.engine import Callback
from tests.docs import small, stand_ins
from tests.docs.pages import PAGES, blocks_of, commands_of, prose_of
from tests.support import LOOPBACK, ROOT, metrics

# The files that a page expects its reader to have.
GIVEN = {
    "README.md": ["recording.m4a"],
    "docs/contributing.md": ["my-voice", "examples"],
    "docs/guides/check.md": ["my-voice/wavs"],
    "docs/guides/coqui.md": ["my-voice", "best_model.pth"],
    "docs/guides/devices.md": ["my-voice"],
    "docs/guides/export.md": ["my-voice", "runs/mine", "chapter.txt"],
    "docs/guides/judging.md": ["my-voice", "runs/mine"],
    "docs/guides/kokoro.md": ["my-voice"],
    "docs/guides/piper.md": ["recording.m4a"],
    "docs/guides/prepare.md": ["recording.m4a", "more-takes"],
    "docs/guides/prompts.md": ["my-voice", "chapter.txt"],
    "docs/guides/pronunciation.md": ["my-voice", "runs/mine"],
    "docs/guides/serve.md": ["runs/mine"],
    "docs/guides/studio.md": ["my-voice"],
    "docs/guides/styletts2.md": ["my-voice"],
    "docs/guides/vits.md": ["my-voice"],
    "docs/guides/xtts.md": ["my-voice", "me.wav", "xtts-v2"],
    "docs/reference/commands.md": ["my-voice"],
}
# Of those, the ones that take only seconds.
QUICK = ("docs/guides/check.md", "docs/guides/export.md")

# By how they begin.
NOT_RUN = {
    "pip install": "it installs packages",
    "tenuto doctor --benchmark": "it downloads, and the doctor's tests run it",
    "tenuto serve --host": "it lets in other machines",
    "tenuto studio": "it opens a browser, and the studio's tests run it",
    "tenuto prepare chapter.m4a --script": "it needs Whisper, as the tests of scripts have it",
    "make demo": "it installs, downloads two voices and trains for minutes",
    "make test": "it runs these tests",
    "make bench": "it installs the other tools, and is a long benchmark",
    "python -m benchmarks.": "it is a long benchmark",
    ".venv-peers/bin/python -m benchmarks.voice": "it downloads its judges",
    "python examples/gan.py": "the engine's tests run it",
    "torchrun --nnodes=2": "it needs a second machine",
    "tenuto coqui -m TTS.": "it needs coqui-tts installed",
}

# An export is named for its size.
SHRUNK = {"anna-medium": "anna-x_low", "--devices 4": "--devices 2", "xtts:v2": "xtts-v2"}

COMMANDS = typer.main.get_command(app).commands


def is_run(words):
    return not shlex.join(words).startswith(tuple(NOT_RUN))


def shrunk(text):
    for large, little in SHRUNK.items():
        text = text.replace(large, little)
    return text


def run_python(*arguments):
    paths = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | LOOPBACK | {"PYTHONPATH": paths}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-4000:]


def run_command(words, monkeypatch, servers):
    words = shlex.split(shrunk(shlex.join(words)))
    words = [str(*Path().glob(word)) if word.endswith("*") else word for word in words]
    match words:
        case ["export", assignment]:
            monkeypatch.setenv(*assignment.split("="))
        case ["python", *arguments]:
            run_python(*arguments)
        case ["tenuto", "serve", *voices]:
            # The server's process has no stand-in for the hub.
            own = [voice for voice in voices if Path(voice).exists()]
            monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
            url = servers.enter_context(running(*own)).url
            monkeypatch.setitem(SHRUNK, "http://127.0.0.1:8000/v1", url)
        case ["tenuto", *arguments] if "--devices" in arguments:
            run_python("-m", "tests.docs.small", *arguments)
        case ["tenuto", *arguments]:
            assert not app(arguments, standalone_mode=False)
        case _:
            pytest.fail(f"{shlex.join(words)}: teach this test to run it, or name it in NOT_RUN")
    if "--out" in words:
        assert Path(words[words.index("--out") + 1]).exists()


def check_the_line_is_learned(folder):
    assert metrics(folder / "runs/line", "train")[-1]["fit/mse"] < 1e-3


def check_piper_spoke(folder):
    # Piper's file replaces that of `say`, and only Piper raises its peak to full scale.
    assert abs(soundfile.read(folder / "hello.wav")[0]).max() > 0.99


def check_the_script_learned(folder):
    continued, _ = sorted(folder.glob("runs/run-*"))
    last = metrics(continued, "train")[-1]
    assert last["epoch"] > 5
    assert next(value for name, value in last.items() if name.endswith("/loss")) < 1e-3


OUTCOMES = {
    "docs/guides/own-model.md": check_the_line_is_learned,
    "docs/guides/piper.md": check_piper_spoke,
    "docs/guides/coqui.md": check_the_script_learned,
}


def has_something_to_run(page):
    has_python = any(block.language == "python" for block in blocks_of(page))
    return has_python or any(map(is_run, commands_of(page)))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=pytest.mark.full if page in GIVEN.keys() - QUICK else ())
        for page in filter(has_something_to_run, PAGES)
    ],
)
def test_a_reader_can_follow(page, tmp_path, monkeypatch, request):
    (folder := tmp_path / "reader").mkdir()
    for name in GIVEN.get(page, ()):
        stand_ins.provide(name, folder / name, request.getfixturevalue)
    request.getfixturevalue("tiny_export")  # Before `train` is shrunk.
    stand_ins.replace_the_hub(monkeypatch, tmp_path / "hub", request.getfixturevalue)
    stand_ins.replace_whisper(monkeypatch)
    monkeypatch.setattr(tenuto, "train", small.train)
    monkeypatch.setattr(tenuto, "evaluate", small.evaluate)
    monkeypatch.chdir(folder)
    names, servers = {}, ExitStack()
    request.addfinalizer(servers.close)
    for block in blocks_of(page):
        if block.title:
            Path(block.title).write_text(block.text, encoding="utf-8")
        elif block.language == "python":
            exec(compile(shrunk(block.text), page, "exec"), names)
        for words in filter(is_run, block.commands()):
            run_command(words, monkeypatch, servers)
    if page in OUTCOMES:
        OUTCOMES[page](folder)


def check_the_synopsis(text):
    shown = {entry.split()[0]: entry for entry in text.split("tenuto ")[1:]}
    assert shown.keys() == COMMANDS.keys()
    for name, command in COMMANDS.items():
        # A switch that is on by default is shown as its opposite.
        names = (option.secondary_opts or option.opts for option in command.params)
        options = {each for some in names for each in some if each[0] == "-"}
        assert set(re.findall(r"(?<!\w)--?[a-z][a-z-]*", shown[name])) == options, name


def check_the_events(text):
    assert set(re.findall(r"on_\w+", text)) == {name for name in vars(Callback) if name[0] != "_"}


def check_the_diagram(text):
    files = re.findall(r"[\w/]+\.py", text)
    assert files
    assert [file for file in files if not (ROOT / "src/tenuto/engine" / file).is_file()] == []


# These are not code, and are compared with the code instead.
DRAWINGS = {
    "docs/reference/commands.md": check_the_synopsis,
    "docs/reference/engine.md": check_the_events,
    "docs/contributing.md": check_the_diagram,
}


@pytest.mark.parametrize("page", PAGES)
def test_no_block_goes_unchecked(page):
    assert "```" not in prose_of(page), "a block that is indented or oddly fenced would not be run"
    blocks = blocks_of(page)
    for at, block in enumerate(blocks):
        if block.title:
            later = [words for each in blocks[at:] for words in each.commands() if is_run(words)]
            named = {word.rpartition("=")[2] for words in later for word in words}
            assert Path(block.title).parts[0] in named, f"no command reads {block.title}"
        elif block.language == "text":
            DRAWINGS[page](block.text)
        else:
            assert block.language in ("sh", "python"), 'give a file its name, as title="NAME"'


def parse(words):
    match words:
        case ["tenuto", name, *arguments]:
            COMMANDS[name].make_context(name, arguments)
        case ["torchrun", *arguments]:
            parsed = get_args_parser().parse_args(arguments)
            parse([parsed.training_script, *parsed.training_script_args])
        case ["make", target, *variables]:
            makefile = (ROOT / "Makefile").read_text()
            assert f"\n{target}:" in makefile
            assert all(f"$({each.partition('=')[0]})" in makefile for each in variables)
        case ["pip", "install", *_, extra]:
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            assert extra.strip(".[]") in extras["optional-dependencies"]
        case [_, "-m", module, *arguments]:
            path = ROOT / module.replace(".", "/")
            source = (
                path / "__main__.py" if path.is_dir() else path.with_suffix(".py")
            ).read_text()
            if "parser_for(" in source:
                source += path.with_name("cases.py").read_text()
            # `fine_tuning` hands the options that it does not know to `train`.
            source += "".join(f'"{option.opts[0]}"' for option in COMMANDS["train"].params)
            assert all(f'"{word}"' in source for word in arguments if word.startswith("--"))
        case ["python", script, *_]:
            assert (ROOT / script).is_file()
        case _:
            pytest.fail(f"{shlex.join(words)}: teach this test to parse it")


def test_what_is_not_run_is_parsed():
    left_out = [words for page in PAGES for words in commands_of(page) if not is_run(words)]
    for words in left_out:
        parse(words)
    lines = list(map(shlex.join, left_out))
    assert [start for start in NOT_RUN if not any(each.startswith(start) for each in lines)] == []
