"""What reaches the terminal."""

import logging
import queue
import signal
import sys
from contextlib import contextmanager

import pytest

import tenuto
from tenuto import cli
from tenuto.cli.heartbeat import Heartbeat
from tenuto.errors import InputError
from tenuto.nn.cpu import allocator
from tenuto.terminal import doing, progress_bar
from tests.humming import HummingVoice
from tests.support import run_python


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command line in this process, and gives its exit code and all that it printed."""
    for name in ("handlers", "propagate", "level"):
        value = getattr(logger := logging.getLogger("tenuto"), name)
        monkeypatch.setattr(logger, name, [] if name == "handlers" else value)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["tenuto", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("words", "function", "tuning"),
    [
        (["train", "data", "--out", "run"], "train", "reusing_freed_memory"),
        (["say", "voice", "Hello", "--out", "a.wav"], "say_to_file", "keeping_no_kernels"),
    ],
)
def test_a_command_works_with_its_memory_tuned(command, monkeypatch, words, function, tuning):
    events = []

    @contextmanager
    def tuned():
        events.append("tuned")
        yield

    monkeypatch.setattr(allocator, tuning, tuned)
    monkeypatch.setattr(tenuto, function, lambda *_, **__: events.append("worked"))
    assert command(*words)[0] == 0
    assert events == ["tuned", "worked"]


def test_quiet_work_is_named_with_its_progress():
    lines = queue.Queue()
    heartbeat = Heartbeat(lines.put, quiet_seconds=0.001)
    heartbeat.start()

    def wait_for(words):
        return any(lines.get(timeout=60).endswith(words) for _ in range(100_000))

    try:
        assert wait_for("] Still working")
        with doing("Loading"):
            with progress_bar("Cutting", 4) as advance:
                advance(1)
                assert wait_for("] Cutting: 25%")
            assert wait_for("] Loading")
    finally:
        heartbeat.stop()


def test_every_command_has_a_heartbeat(command, monkeypatch):
    beats, show = queue.Queue(), cli._show
    monkeypatch.setattr(cli, "Heartbeat", lambda show: Heartbeat(show, 0.001))
    monkeypatch.setattr(cli, "_show", lambda *line: (show(*line), beats.put(line)))
    monkeypatch.setattr(tenuto, "report", lambda run: beats.get(timeout=60) and run)
    code, printed = command("report", "run")
    assert (code, "] Still working\n" in printed) == (0, True)


def test_no_escape_code_reaches_the_terminal(command, monkeypatch):
    name = "A\x1b[2J\x9b\rnn"

    def report(run):
        logging.getLogger("tenuto.x").warning("The speaker %s", name)
        raise InputError(f"Choose from: {name}.")

    monkeypatch.setattr(tenuto, "report", report)
    shown = r"A\x1b[2J\x9b\rnn"
    assert command("report", "run") == (2, f"Warning: The speaker {shown}\nChoose from: {shown}.\n")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["chapter.txt"], "chapter.txt: this is a file's name. Put --file before it"),
        (["my notes.rst"], "my notes.rst: this is a file's name"),
        (["Hi", "--file", "my notes.rst"], "but not both"),
        ([], "Give the text to speak"),
    ],
)
def test_say_does_not_speak_a_files_name(command, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my notes.rst").touch()
    code, printed = command("say", "voice", *words, "--out", "a.wav")
    assert (code, message in printed) == (2, True)


def test_say_reads_a_file(command, tiny_run, tmp_path):
    (tmp_path / "a.txt").write_text("Hello.")
    command("say", tiny_run, "--file", tmp_path / "a.txt", "--out", tmp_path / "a.wav")
    command("say", tiny_run, "Hello.", "--out", tmp_path / "b.wav")
    assert (tmp_path / "a.wav").read_bytes() == (tmp_path / "b.wav").read_bytes()


@pytest.mark.parametrize("words", [[], ["--file", "-"], ["-"]])
def test_say_reads_a_pipe(command, tiny_run, tmp_path, monkeypatch, words):
    (tmp_path / "a.txt").write_text("Café.", encoding="utf-16")
    with (tmp_path / "a.txt").open() as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        command("say", tiny_run, *words, "--speed", 2, "--out", tmp_path / "a.wav")
    tenuto.say(tiny_run, "Café.", tmp_path / "b.wav", speed=2)
    assert (tmp_path / "a.wav").read_bytes() == (tmp_path / "b.wav").read_bytes()


def test_say_leaves_no_file_after_sigterm(command, tmp_path, monkeypatch):
    voice = HummingVoice()
    voice.before_each = lambda text: text == "Stop." and signal.raise_signal(signal.SIGTERM)
    monkeypatch.setattr("tenuto.workflows.speaking.load_voice", lambda _: voice)
    code, _ = command("say", "voice", "On. " * 25 + "Stop.", "--out", tmp_path / "a.mp3")
    assert (code, list(tmp_path.iterdir())) == (143, [])


def test_the_errors_are_there_after_a_plain_import():
    assert run_python("-c", "import tenuto; print(tenuto.errors.InputError.exit_code)") == "2\n"
