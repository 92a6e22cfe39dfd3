"""Each export as one archive, with the steps for its app."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenuto.errors import InputError
from tenuto.files import as_stem, write_text
from tenuto.quality.verdict import config_of
from tenuto.workflows.exporting import export
from tenuto.workflows.workspace.folder import Workspace
from tenuto.workflows.workspace.listening import source_of
from tenuto.workflows.workspace.pronouncing import lexicon_for


@dataclass(frozen=True)
class Format:
    """In `steps`, NAME is the main file's, and code stands in backticks."""

    name: str
    title: str
    steps: tuple[str, ...]


_WORDS = (
    "No other program reads your pronunciations. They come along as pronunciations.txt: write "
    "those words so in the text that you send."
)
_PIPER = Format(
    "piper",
    "Piper, Home Assistant and sherpa-onnx",
    (
        "Home Assistant: copy the .onnx and .onnx.json files, without renaming them, to the folder "
        "share/piper. Restart the Piper add-on, and choose the voice under Voice assistants.",
        "Or let this machine speak to Home Assistant, with your pronunciations: run `tenuto serve "
        "NAME.onnx --wyoming-host ADDRESS`, and add the Wyoming integration with that address.",
        'Piper: `python -m piper -m NAME.onnx -f hello.wav -- "Hello."`',
        "sherpa-onnx: give it the .onnx file, tokens.txt and espeak-ng-data.",
    ),
)
_COQUI = Format(
    "coqui",
    "Coqui TTS",
    ("Install espeak-ng, then `tts --model_path model.pth --config_path config.json --text Hi`",),
)
_KOKOROS = (
    Format(
        "kokoro-onnx",
        "kokoro-onnx and kokoro-js",
        (
            'kokoro-onnx: `Kokoro("NAME.onnx", "voices.npz").create(text, "NAME")`. If the archive '
            "has no .onnx file, use the published one.",
            "kokoro-js: copy NAME.bin over one of its voices, such as voices/af_sky.bin, and "
            "NAME.onnx over onnx/model.onnx.",
        ),
    ),
    Format(
        "kokoro",
        "Kokoro-FastAPI and the kokoro package",
        (
            "Kokoro-FastAPI: copy voices/NAME.pt to api/src/voices/v1_0, as af_NAME.pt. Put any "
            ".pth file and config.json in place of its own.",
            'kokoro: call a KPipeline with `voice="voices/NAME.pt"`. If there is a .pth file, '
            'build it with `model=KModel(config="config.json", model="NAME.pth").eval()`.',
        ),
    ),
    Format(
        "sherpa-onnx",
        "sherpa-onnx",
        (
            "Give OfflineTtsKokoroModelConfig the .onnx file, voices.bin, tokens.txt and "
            "espeak-ng-data. If there is only voices.bin, use it with kokoro-multi-lang-v1_0.",
        ),
    ),
)
_FORMATS = {
    "vits": (_PIPER, _COQUI),
    "kokoro": _KOKOROS,
    "styletts2": (
        Format("styletts2", "StyleTTS 2", ("Give its code the .pth file and the .yml file.",)),
        _KOKOROS[0],
        _KOKOROS[2],
    ),
    "xtts": (Format("xtts", "Coqui TTS", ("Give it the unpacked folder as the model's path.",)),),
}


def formats_of(run: Path) -> list[Format]:
    """Those that the run's voice can take."""
    config = config_of(run) if (run / "config.yaml").is_file() else {}
    sizes = config.get("architecture", {})
    is_plain = not sizes.get("revoicer_channels") and not sizes.get("harmonics")
    return [
        each for each in _FORMATS.get(config.get("model", ""), ()) if each != _COQUI or is_plain
    ]


def start_export(workspace: Workspace, run: Path, voice: str, format: str) -> None:
    """`voice` is the id of a checkpoint. The job's result names the archive."""
    if not (chosen := next((each for each in formats_of(run) if each.name == format), None)):
        raise InputError(f"format: this voice cannot be exported to {format:.40}.")
    job = workspace.job("export", run)
    lexicon = lexicon_for(workspace, run).file
    job.start(
        "export",
        voice=source_of(workspace, run, voice),
        format=format,
        name=as_stem(run.name),
        lexicon=lexicon and str(lexicon),
        steps=[*chosen.steps, *([_WORDS] if lexicon else [])],
        folder=str(job.folder),
    )


def archive_of(workspace: Workspace, run: Path) -> Path:
    """The last that was made."""
    job = workspace.job("export", run)
    archive = next(job.folder.glob("*.zip"), None)
    if job.state().status != "done" or not archive:
        raise InputError("No export is ready. Export the voice first.")
    return archive


def pack_export(
    voice: str, format: str, name: str, lexicon: str | None, steps: list[str], folder: str
) -> dict[str, Any]:
    main = export(voice, format, files := Path(folder, "files"), name=name, lexicon=lexicon)
    own = main.stem if format == "piper" else name
    write_text(files / "README.txt", "".join(f"{step.replace('NAME', own)}\n\n" for step in steps))
    for ledger in files.glob(".*"):
        ledger.unlink()
    archive = Path(shutil.make_archive(str(Path(folder, f"{name}-{format}")), "zip", files))
    shutil.rmtree(files)
    return {"name": archive.name, "format": format, "bytes": archive.stat().st_size}
