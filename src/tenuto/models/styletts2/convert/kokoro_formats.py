"""The exports that Kokoro's runtimes read."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from tenuto.errors import InputError
from tenuto.files import as_stem
from tenuto.models.styletts2.convert.kokoro_export import write_kokoro
from tenuto.models.styletts2.convert.onnx_exports import write_kokoro_onnx, write_sherpa
from tenuto.models.styletts2.convert.packs import with_rows
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.text.exported_lexicon import export_lexicon

_WRITERS = {"kokoro": write_kokoro, "kokoro-onnx": write_kokoro_onnx, "sherpa-onnx": write_sherpa}
FORMATS = tuple(_WRITERS)


def write_for_kokoro(
    format: str,
    model: StyleTts2,
    packs: Mapping[str, Tensor],
    folder: Path,
    name: str,
    *,
    only_voices: bool = False,
) -> Path:
    """`packs`: by speaker, [1 or more rows, 2 x style channels]. Returns the main file."""
    if format not in _WRITERS:
        raise InputError(
            f"format: a Kokoro voice exports to kokoro, kokoro-onnx or sherpa-onnx, not {format!r}."
        )
    by_stem: dict[str, Tensor] = {}
    # sherpa-onnx's voices.bin may share the folder.
    taken = {"voices"}
    for speaker, pack in packs.items():
        if not pack.isfinite().all():
            raise InputError(f"The styles of {speaker} are not finite. Take an earlier checkpoint.")
        stem = as_stem(speaker)
        while stem.casefold() in taken:
            stem += "_"
        taken.add(stem.casefold())
        by_stem[stem] = with_rows(pack.detach().float().cpu(), model.spec.most_symbols)
    export_lexicon(model.spec.lexicon, folder, "Kokoro's runtimes")
    stem = name if format == "kokoro" else as_stem(name)
    return _WRITERS[format](None if only_voices else model, by_stem, folder, stem)
