"""The commands' arguments. Each command imports its work when it runs, to keep `--help` quick."""

import json
import os
import re
import signal
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import typer
from typer import Argument, Option

import tenuto
from tenuto.errors import InputError, harmless

app = typer.Typer(
    help="Train and fine-tune text-to-speech voices.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_SOURCES = "A run, a checkpoint, another tool's model, or a hub name such as piper:NAME."
VoiceArgument = Annotated[str, Argument(metavar="VOICE", help=_SOURCES)]
DataArgument = Annotated[Path, Argument(help="A dataset folder, or its manifest.")]
Language = Annotated[
    str | None, Option(help="A code such as de or en-gb. Default: the voice's, else English.")
]
Speaker = Annotated[str | None, Option(help="One of the voice's speakers.")]
Reference = Annotated[Path | None, Option(help="Audio to imitate; not for VITS.")]
SpeechSeed = Annotated[int, Option(help="The same seed gives the same speech.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting; repeatable.")
]


def _settings(assignments: list[str] | None) -> dict[str, Any]:
    from tenuto.workflows.configuration import parse_assignments

    return parse_assignments(assignments or ())


def _print_lines(lines: Iterable[str]) -> None:
    """A console that lacks IPA still gets them."""
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        print(harmless(line).encode(encoding, "backslashreplace").decode(encoding))


@app.command()
def prompts(
    data: Annotated[Path | None, Argument(help="A dataset, to get what it still lacks.")] = None,
    language: Annotated[
        str | None, Option(help="A code such as de or en-gb. Default: English.")
    ] = None,
    minutes: Annotated[
        float | None, Option(help="How much to read. Default: what DATA lacks, else 10.")
    ] = None,
    file: Annotated[Path | None, Option(help="A text to choose from, in any language.")] = None,
    out: Annotated[Path | None, Option(help="A text file to write. Default: the screen.")] = None,
    assignments: Assignments = None,
) -> None:
    """Give sentences to read aloud that cover the language's sounds, the most useful first."""
    from tenuto.files import explaining_file_errors, write_text

    if out and out.exists():
        raise InputError(f"{out}: exists, and you may have read from it. Give --out a new name.")
    how: dict[str, Any] = {"language": language, "minutes": minutes, "file": file}
    sentences = tenuto.prompts(data, **how, settings=_settings(assignments))
    if out is None:
        _print_lines(sentences)
    elif sentences:
        with explaining_file_errors(out):
            write_text(out, "".join(f"{sentence}\n" for sentence in sentences))
        print(out)


@app.command()
def prepare(
    recordings: Annotated[list[Path], Argument(help="Audio files, or folders of them.")],
    out: Annotated[Path, Option(help="The dataset folder to write.")],
    language: Annotated[
        str | None, Option(help="A code such as de or en-gb. Default: English.")
    ] = None,
    script: Annotated[
        Path | None,
        Option(help="The text that was read: plain text, a list of prompts, or subtitles."),
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Cut recordings into clips and transcribe them. The same command again resumes.

    docs/reference/settings.md lists what --set takes.
    """
    settings = _settings(assignments)
    prepared = tenuto.prepare(recordings, out, language=language, script=script, settings=settings)
    print(prepared.folder)


@app.command()
def check(
    data: DataArgument,
    model: Annotated[
        str | None, Option(help="Whose limits apply: vits, styletts2, kokoro or xtts.")
    ] = None,
    preset: Annotated[str | None, Option(help="As for train.")] = None,
    base: Annotated[str | None, Option("--from", help="As for train.")] = None,
    language: Language = None,
    transcripts: Annotated[
        bool, Option("--transcripts", help="Compare each text with what Whisper hears.")
    ] = False,
    whisper: Annotated[
        str | None, Option(help="Its size, hub name or folder. Default: by the device.")
    ] = None,
    show_all: Annotated[bool, Option("--all", help="List every warning of a kind.")] = False,
    as_json: AsJson = False,
    config: Annotated[Path | None, Option(help="As for train.")] = None,
    assignments: Assignments = None,
) -> None:
    """Find every problem of a dataset. Exits 2 if a clip cannot be used."""
    from tenuto.data.report import refusal_as_json

    try:
        report = tenuto.check(
            data,
            model=model,
            preset=preset,
            base=base,
            language=language,
            transcripts=transcripts,
            whisper=whisper,
            config=config,
            settings=_settings(assignments),
        )
    except InputError as error:
        if as_json:
            print(json.dumps(refusal_as_json(data, error)))
        raise
    _print_lines([json.dumps(report.as_json())] if as_json else report.lines(show_all))
    raise typer.Exit(InputError.exit_code if report.errors else 0)


@app.command()
def train(
    data: DataArgument,
    out: Annotated[Path, Option(help="The run folder.")],
    model: Annotated[str | None, Option(help="vits, styletts2, kokoro or xtts.")] = None,
    preset: Annotated[str | None, Option(help="The model's sizes, such as tiny.")] = None,
    base: Annotated[
        str | None,
        Option("--from", help=f"The voice to start from, or auto for the nearest. {_SOURCES}"),
    ] = None,
    language: Language = None,
    stages: Annotated[str | None, Option(help="The stages to run, with commas.")] = None,
    steps: Annotated[int | None, Option(help="The whole run's length.")] = None,
    minutes: Annotated[float | None, Option(help="Its whole wall time, set-up included.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    devices: Annotated[int, Option(help="GPUs, or processes on a CPU.")] = 1,
    config: Annotated[
        Path | None, Option(help="Settings in YAML, or another tool's config.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Train a voice. The same command again resumes the run."""
    started_at = time.monotonic()
    tenuto.train(
        data,
        out,
        model=model,
        preset=preset,
        base=base,
        language=language,
        stages=None if stages is None else [name.strip() for name in stages.split(",")],
        steps=steps,
        minutes=minutes,
        seed=seed,
        devices=devices,
        config=config,
        settings=_settings(assignments),
        started_at=started_at,
    )
    print(out)


def _is_piped() -> bool:
    """A terminal would wait for typing that nobody expects."""
    try:
        mode = os.fstat(sys.stdin.fileno()).st_mode
    except (AttributeError, OSError):
        return False
    return not stat.S_ISCHR(mode)


def _text_or_file(text: str | None, file: Path | None) -> str | Path | BinaryIO:
    if text is None and (str(file) == "-" or (file is None and _is_piped())):
        return sys.stdin.buffer
    if file is not None and text is None:
        return file
    if text == "-" and file is None:
        return sys.stdin.buffer
    if file is not None or text is None:
        raise InputError("Give the text to speak, or --file with its file, but not both.")
    # Path.is_file raises for a text that is too long for a name.
    is_a_file = re.search(r"[./\\]", text) and os.path.isfile(text)  # noqa: PTH113
    if is_a_file or re.fullmatch(r"\S+\.(txt|text|md)", text, re.IGNORECASE):
        raise InputError(
            f"{text}: this is a file's name. Put --file before it to speak what the file holds, "
            "or a full stop after it to speak the name."
        )
    return text


@contextmanager
def _tidy_after_sigterm() -> Iterator[None]:
    """Python would die at once, and leave the unfinished file."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@app.command()
def say(
    voice: VoiceArgument,
    text: Annotated[str | None, Argument(help="What to say.")] = None,
    *,
    file: Annotated[
        Path | None, Option(help="A text file to read, or - for standard input.")
    ] = None,
    out: Annotated[Path, Option(help="The file to write: .wav, .mp3, .flac, .opus, .ogg or .m4a.")],
    speaker: Speaker = None,
    reference: Reference = None,
    language: Language = None,
    seed: SpeechSeed = 0,
    speed: Annotated[float, Option(help="2 takes half the time, at the same pitch.")] = 1,
    assignments: Assignments = None,
) -> None:
    """Speak a text, from a sentence to a book, into an audio file."""
    source = _text_or_file(text, file)
    who: dict[str, Any] = {"speaker": speaker, "reference": reference, "language": language}
    with _tidy_after_sigterm():
        settings = _settings(assignments)
        tenuto.say_to_file(voice, source, out, **who, seed=seed, speed=speed, settings=settings)
    print(out)


@app.command()
def serve(
    voices: Annotated[
        list[str],
        Argument(metavar="VOICE...", help=f"{_SOURCES} VOICE@SPEAKER chooses its speaker."),
    ],
    host: Annotated[
        str, Option(help="The HTTP API's address. 0.0.0.0 lets in other machines, with a token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(help="The HTTP API's port. 0 takes any free one.")] = 8000,
    token: Annotated[
        str | None, Option(help="The API key. Default: TENUTO_TOKEN, else a new one if needed.")
    ] = None,
    wyoming_host: Annotated[
        str, Option(help="Wyoming's address. It has no token: all who reach it can use it.")
    ] = "127.0.0.1",
    wyoming_port: Annotated[int | None, Option(help="Default: 10200.")] = None,
    assignments: Assignments = None,
) -> None:
    """Speak for Home Assistant (Wyoming) and for apps that use OpenAI's speech API."""
    tenuto.serve(
        voices,
        host=host,
        port=port,
        token=token,
        wyoming_host=wyoming_host,
        wyoming_port=wyoming_port,
        settings=_settings(assignments),
    )


@app.command()
def export(
    voice: VoiceArgument,
    format: Annotated[
        str, Option(help="piper, coqui, styletts2, kokoro, kokoro-onnx, sherpa-onnx or xtts.")
    ],
    out: Annotated[Path, Option(help="The folder to write into.")],
    name: Annotated[str | None, Option(help="The voice's name. Default: the run's.")] = None,
) -> None:
    """Write a voice for another runtime, checked against the model."""
    print(tenuto.export(voice, format, out, name=name))


@app.command()
def evaluate(
    voice: VoiceArgument,
    data: Annotated[
        Path | None, Option(help="The speaker's recordings. Default: those that the run kept.")
    ] = None,
    speaker: Speaker = None,
    reference: Reference = None,
    language: Language = None,
    sentences: Annotated[Path | None, Option(help="What to speak, a sentence a line.")] = None,
    seed: SpeechSeed = 0,
    as_json: AsJson = False,
    assignments: Assignments = None,
) -> None:
    """Measure a voice's words, likeness, pitch, pace and speed.

    --set takes whisper (a size, hub name or folder), speaker_model (CAM++'s file or folder),
    device, and data.* as for train. A run keeps the result for its report.
    """
    assessment = tenuto.evaluate(
        voice,
        data,
        speaker=speaker,
        reference=reference,
        language=language,
        sentences=sentences,
        seed=seed,
        settings=_settings(assignments),
    )
    _print_lines([json.dumps(assessment.as_json())] if as_json else assessment.lines())


@app.command()
def report(run: Annotated[Path, Argument(help="A run folder.")]) -> None:
    """Write the run's report.html again."""
    print(tenuto.report(run))


@app.command()
def doctor(
    device: Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    benchmark: Annotated[
        bool, Option("--benchmark", help="Also time every model and a real fine-tune.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Try the device, audio, phonemes and a tiny run. Exits 1 if one of them fails."""
    findings = tenuto.doctor(device=device, benchmark=benchmark)
    lines = [
        f"{each.status:8}{each.check:10}{each.detail}" + f"\n{'':18}{each.fix}" * bool(each.fix)
        for each in findings
    ]
    if benchmark:
        lines = ["```text", *lines, "```"]
    _print_lines([json.dumps({"findings": list(map(asdict, findings))})] if as_json else lines)
    raise typer.Exit(any(each.status == "failed" for each in findings))


@app.command()
def demo(
    out: Annotated[Path, Option(help="The folder to write into.")] = Path("tenuto-demo"),
    minutes: Annotated[float, Option(help="The training's wall time.")] = 8,
) -> None:
    """Fine-tune one published voice on another's synthetic speech. It needs no data of yours."""
    folder = tenuto.demo(out, minutes=minutes)
    for name in ("before", "target", "after"):
        print(folder / f"{name}.wav")
