"""Taking a Coqui VITS `config.json` as the settings of a run."""

import logging
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tenuto.errors import InputError, listed
from tenuto.files import read_json_object, read_text
from tenuto.models.settings import nested
from tenuto.models.vits.convert import coqui_import
from tenuto.models.vits.convert.assembly import reading
from tenuto.models.vits.spec import Architecture
from tenuto.models.vits.training import coqui_keys
from tenuto.models.vits.training.settings import TextSettings, VitsSettings

logger = logging.getLogger(__name__)

_MARK = re.compile(r'"(model_args|run_name|lr_gen)"\s*:')
_SECTIONS = ("audio", "model_args", "optimizer_params")
_SCHEDULES = {"gen": "epoch_decay", "disc": "discriminator_epoch_decay"}
_COQUIS_RATE, _COQUIS_DECAY, _LONGEST_SECONDS = 2e-4, 0.999875, 120
_COQUIS_LANGUAGE_CHANNELS = 4
_TEXT_DEFAULTS = {"use_phonemes": False, "add_blank": True}
_WITH_COQUIS_MODEL = "tenuto coqui -m TTS.bin.train_tts --config_path FILE"


def read_coqui_config(path: Path) -> dict[str, Any] | None:
    """Our settings for a config of Coqui's. None for any other file."""
    if path.suffix.lower() != ".json" or not _MARK.search(text := read_text(path)):
        return None
    config = read_json_object(path)
    if config.get("model") != "vits":
        raise InputError(
            f"{path}: a Coqui config for the model {config.get('model')!r}, not for VITS. "
            f"Train that with `{_WITH_COQUIS_MODEL}`."
        )
    with reading(path, "a Coqui VITS config"):
        return _Translation(path, text, config).settings()


class _Translation:
    """Each of Coqui's keys is taken out of `_left` as it is dealt with."""

    def __init__(self, path: Path, text: str, config: Mapping[str, Any]) -> None:
        self._path, self._text, self._config = path, text, config
        self._left = {key: config[key] for key in config if key not in _SECTIONS}
        for name in _SECTIONS:
            self._left |= {f"{name}.{key}": v for key, v in (config.get(name) or {}).items()}
        self._ours: dict[str, Any] = dict(coqui_keys.DEFAULTS)
        self._sources: dict[str, str] = {}
        self._problems: list[str] = []

    def settings(self) -> dict[str, Any]:
        if "optimizer_params" in self._config:
            self._ours |= coqui_keys.TORCHS_ADAMW
        for theirs, ours in coqui_keys.SETTINGS.items():
            if (value := self._left.pop(theirs, None)) is not None:
                self._set(ours, value, theirs)
        self._take_sizes()
        self._take_optimizers()
        self._take_text()
        self._take_precision()
        self._take_longest_clip()
        for key, only in coqui_keys.FIXED.items():
            value = self._left.pop(key, None)
            if value is not None and value not in only:
                self._refuse(key, f"Tenuto's VITS cannot follow {value!r:.60}")
        settings = self._validated()
        self._report_the_rest()
        return settings

    def _set(self, ours: str, value: Any, theirs: str) -> None:
        self._ours[ours], self._sources[ours] = value, theirs

    def _refuse(self, key: str, reason: str) -> None:
        self._problems.append(f"{self._place(key)}: {reason}. Remove it.")

    def _number(self, key: str, default: float) -> float:
        value = self._left.pop(key, default)
        if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
            raise InputError(f"{self._place(key)}: must be a number above 0. Correct it.")
        return value

    def _take_sizes(self) -> None:
        ours, kind = self._ours, "model_args.resblock_type_decoder"
        paired = ours["architecture.residual_pairs"] = str(self._left.pop(kind, "1")) == "1"
        # Coqui's blocks use that many, however many are listed.
        dilations = ours["architecture.residual_dilations"]
        ours["architecture.residual_dilations"] = [each[: 3 if paired else 2] for each in dilations]
        if hidden := ours.get("architecture.hidden_channels"):
            self._set("architecture.latent_channels", hidden, "model_args.hidden_channels")
        if self._left.get("model_args.use_language_embedding"):
            self._take_language_embedding(hidden or Architecture().hidden_channels)

    def _take_language_embedding(self, hidden: int) -> None:
        """That of one language is a constant that widens the text encoder. Others stay refused."""
        named = coqui_import.languages_of(self._path, self._config)
        if (len(named) or self._left.get("model_args.num_languages")) != 1:
            return
        added = self._number("model_args.embedded_language_dim", _COQUIS_LANGUAGE_CHANNELS)
        self._ours["architecture.hidden_channels"] = hidden + added
        self._ours["architecture.wavenet_channels"] = hidden
        del self._left["model_args.use_language_embedding"]
        self._left.pop("use_language_embedding", None)

    def _take_optimizers(self) -> None:
        rate = self._number("lr_gen", _COQUIS_RATE)
        self._set("learning_rate", rate, "lr_gen")
        self._set("discriminator_rate", self._number("lr_disc", _COQUIS_RATE) / rate, "lr_disc")
        self._set("discriminator_betas", self._ours["betas"], "optimizer_params.betas")
        if "grad_clip" in self._left:
            given = self._left.pop("grad_clip")
            first, *others = given if isinstance(given, list) and given else [given]
            self._set("clip_norm", first or None, "grad_clip")
            if any(other != first for other in others):
                self._refuse("grad_clip", "both optimizers have the same limit here")
        per_epoch = self._left.pop("scheduler_after_epoch", True)
        for player, ours in _SCHEDULES.items():
            key = f"lr_scheduler_{player}"
            kind = self._left.pop(key, "ExponentialLR")
            options = self._left.pop(f"{key}_params", None) or {}
            self._set(ours, options.get("gamma", _COQUIS_DECAY) if kind else 1.0, f"{key}_params")
            if kind and kind != "ExponentialLR":
                self._refuse(key, "the only scheduler here is ExponentialLR")
        if not per_epoch and any(self._ours[ours] != 1 for ours in _SCHEDULES.values()):
            self._refuse("scheduler_after_epoch", "the rate decays once an epoch here")
        unknown = [key for key in self._left if key.startswith("optimizer_params.")]
        for key in filter(self._left.pop, unknown):
            self._refuse(key, "AdamW takes only betas, eps and weight_decay here")

    def _take_text(self) -> None:
        config = _TEXT_DEFAULTS | dict(self._config)
        if config["use_phonemes"] and config.get("phonemizer") not in (None, "espeak"):
            self._refuse("phonemizer", "the only phonemizer here is espeak")
        # The cleaner's name is checked with the other settings, to blame its line.
        front_end = coqui_import.front_end_of(config | {"text_cleaner": None})
        self._ours |= {f"text.{name}": value for name, value in TextSettings.of(front_end)}
        self._set("text.symbols", "".join(front_end.symbols), "characters")
        self._set("text.cleaner", config.get("text_cleaner"), "text_cleaner")
        if config.get("phoneme_language") or config.get("languages"):
            self._ours["language"] = front_end.language
        for key in coqui_keys.TEXT:
            self._left.pop(key, None)

    def _take_precision(self) -> None:
        is_mixed, half = self._left.pop("mixed_precision", False), self._left.pop("precision", None)
        # Coqui says fp16 on every machine, and means the half precision that a GPU has.
        precision = "fp32" if not is_mixed else "auto" if half in (None, "fp16") else half
        self._set("precision", precision, "precision")

    def _take_longest_clip(self) -> None:
        if self._left.get("max_audio_len") in (None, math.inf):
            self._left.pop("max_audio_len", None)
            return
        rate = self._ours.get("audio.sample_rate", VitsSettings().audio.sample_rate)
        seconds = self._number("max_audio_len", math.inf) / max(rate, 1)
        self._set("data.max_seconds", min(seconds, _LONGEST_SECONDS), "max_audio_len")

    def _validated(self) -> dict[str, Any]:
        settings = nested(self._ours)
        try:
            VitsSettings.model_validate(settings)
        except ValidationError as error:
            for finding in error.errors():
                key = ".".join(part for part in finding["loc"] if isinstance(part, str))
                theirs = self._sources.get(key) or {"architecture": "model_args"}.get(key, key)
                message = finding["msg"].removeprefix("Value error, ")
                self._problems.append(f"{self._place(theirs)}: {message}.")
        if self._problems:
            problems = listed(list(dict.fromkeys(self._problems)), 20, "\n")
            raise InputError(f"{problems}\nCoqui's own VITS trains with `{_WITH_COQUIS_MODEL}`.")
        return settings

    def _report_the_rest(self) -> None:
        logger.info("%s is a Coqui VITS config", self._path)
        for instead, names in coqui_keys.REPLACED.items():
            keys = [key for key in names.split() if self._left.pop(key, None)]
            if keys:
                logger.info("  Left to %s: %s", instead, ", ".join(keys))
        if unknown := [key for key in self._left if key not in coqui_keys.UNUSED]:
            logger.warning(
                "%s: no setting of Coqui's VITS, so not used: %s", self._path, listed(unknown, 50)
            )

    def _place(self, key: str) -> str:
        at = 0
        for name in key.split("."):
            found = re.compile(rf'"{re.escape(name)}"\s*:').search(self._text, at)
            at = found.start() if found else at
        line = self._text.count("\n", 0, at) + 1
        return f"{self._path}:{line}: {key}"
