"""Taking the reference's config.yml, config_libritts.yml and config_ft.yml as they are."""

import logging
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tenuto.errors import InputError, listed
from tenuto.files import read_text
from tenuto.models.settings import nested
from tenuto.models.styletts2.convert.reference_keys import FIXED, RATES, SETTINGS
from tenuto.models.styletts2.convert.utilities import read_yaml_keys
from tenuto.models.styletts2.settings import StyleTts2Settings

logger = logging.getLogger(__name__)

_MARK = re.compile(r"(^|[{,])\s*(model_params|loss_params|slmadv_params):", re.MULTILINE)
_SLM_SHAPE = ("model_params.slm.hidden", "model_params.slm.nlayers")
_NOT_NEEDED = {
    "log_dir": "--out",
    "data_params.train_data": "DATA",
    "first_stage_path": "the run's own first stage, or --from",
    "ASR_config": "the aligner's own tensors",
    "model_params.max_conv_dim": "hidden_dim, as in the reference",
    "second_stage_load_pretrained": "what the checkpoint holds",
}
_PATHS = ("pretrained_model", "F0_path", "ASR_path", "PLBERT_dir")
# The reference's own examples. Where they name nothing, the run does without them.
_EXAMPLE_PATHS = {
    "data_params.val_data": ("Data/val_list.txt", "clips of DATA are held out"),
    "data_params.root_path": ("/local/LJSpeech-1.1/wavs", "audio is looked for near DATA"),
    "data_params.OOD_data": ("Data/OOD_texts.txt", "the built-in texts are used"),
}


def read_reference_config(path: Path) -> dict[str, Any] | None:
    """Our settings for a config of the reference. None for any other file."""
    if path.suffix.lower() not in (".yml", ".yaml") or not _MARK.search(text := read_text(path)):
        return None
    return _Translation(path, text).settings()


class _Translation:
    def __init__(self, path: Path, text: str) -> None:
        self._path, self._lines = path, text.split("\n")
        self._config = read_yaml_keys(path)

    def settings(self) -> dict[str, Any]:
        config = self._config
        self._refuse_the_impossible()
        values = {key: config[key] for key in SETTINGS if config.get(key) not in (None, "")}
        if (
            "epochs" in values
            and config.get("first_stage_path")
            and "pretrained_model" not in values
        ):
            folder = Path(str(config.get("log_dir", "")))
            values["pretrained_model"] = str(folder / str(config["first_stage_path"]))
        for key in values.keys() & {*_PATHS, *_EXAMPLE_PATHS}:
            values[key] = self._located(str(values[key]))
        if "pretrained_model" in values:
            values["pretrained_model"] = self._base(values["pretrained_model"])
        for key, (example, instead) in _EXAMPLE_PATHS.items():
            if values.get(key) == example and not Path(example).exists():
                logger.warning("%s: there is no %s, so %s.", self._place(key), example, instead)
                del values[key]
        if values.get("device") == "cuda":
            # The reference has no other choice, so its configs say this on every machine.
            values["device"] = "auto"
        ours = {SETTINGS[key]: value for key, value in values.items()} | self._derived()
        self._validate(ours, {SETTINGS[key]: key for key in values})
        replaced = [f"{key} by {ours}" for key, ours in _NOT_NEEDED.items() if key in config]
        logger.info("%s is a StyleTTS 2 config. Replaced: %s", self._path, "; ".join(replaced))
        return nested(ours)

    def _base(self, named: str) -> str:
        if self._config.get("pretrained_model") and self._config.get("load_only_params") is False:
            logger.warning(
                "%s: only the checkpoint's weights are taken. Its optimizers start anew, and "
                "epochs and their gates count from 0.",
                self._place("load_only_params"),
            )
        # A published config names an earlier checkpoint of its run, which was not published.
        folder, path = self._path.absolute().parent, Path(named)
        beside = list(folder.glob("[!.]*.pth"))
        if path.exists() or path.parent.name != folder.name or len(beside) != 1:
            return named
        place = self._place("pretrained_model")
        logger.warning("%s: there is no %s, so it stands for %s.", place, named, beside[0].name)
        return str(beside[0])

    def _derived(self) -> dict[str, Any]:
        config = self._config
        recipe = "fine_tune" if "epochs" in config else "two_stage"
        derived: dict[str, Any] = {
            "model": "styletts2",
            "recipe": recipe,
            "evaluate_every": "epoch",
        }
        if rates := [key for key in RATES if key in config]:
            derived["learning_rate"] = rate = self._positive("optimizer_params.lr", 1e-4)
            derived |= {RATES[key]: float(f"{self._positive(key) / rate:.12g}") for key in rates}
        if all(key in config for key in _SLM_SHAPE):
            width, states = map(self._positive, _SLM_SHAPE)
            derived["architecture.slm_features"] = width * states
        return derived

    def _refuse_the_impossible(self) -> None:
        config = self._config
        known = {*SETTINGS, *RATES, *FIXED, *_NOT_NEEDED, *_SLM_SHAPE, "load_only_params"}
        problems = [
            f"{self._place(key)}: not a setting of StyleTTS 2. Correct or remove it."
            for key in config
            if key not in known
        ]
        problems += [
            f"{self._place(key)}: the networks are built for {value}. Set it to that."
            for key, value in FIXED.items()
            if config.get(key, value) != value
        ]
        if "epochs" in config and "epochs_2nd" in config:
            problems.append(f"{self._place('epochs')}: epochs_2nd says the same. Keep one.")
        if problems:
            raise InputError(listed(problems, 10, "\n"))

    def _validate(self, ours: dict[str, Any], their_names: dict[str, str]) -> None:
        try:
            StyleTts2Settings.model_validate(nested(ours))
        except ValidationError as error:
            problems = []
            for finding in error.errors():
                key = ".".join(part for part in finding["loc"] if isinstance(part, str))
                message = finding["msg"].removeprefix("Value error, ")
                # A rule about several settings names the one at fault first.
                blamed = ".".join(filter(None, (key, message.partition(" ")[0])))
                theirs = their_names.get(key) or their_names.get(blamed)
                problems.append(f"{self._place(theirs) if theirs else self._path}: {message}.")
            raise InputError(listed(problems, 10, "\n")) from error

    def _positive(self, key: str, default: float | None = None) -> float:
        value = self._config.get(key, default)
        if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
            raise InputError(f"{self._place(key)}: must be a number above 0. Correct it.")
        return value

    def _located(self, name: str) -> str:
        """The reference runs in the folder above its configs, and an export keeps them beside."""
        folder = self._path.absolute().parent
        places = [Path(name).expanduser(), folder / name, folder.parent / name]
        return next((str(place.absolute()) for place in places if place.exists()), name)

    def _place(self, key: str) -> str:
        line = 0
        for name in key.split("."):
            pattern = re.compile(rf"^[^#]*(?<!\w){re.escape(name)}\s*:")
            found = [n for n in range(line, len(self._lines)) if pattern.search(self._lines[n])]
            line = found[0] if found else line
        return f"{self._path}:{line + 1}: {key}"
