"""Choosing the method, which is the setting `recipe`, and holding other settings against it."""

import logging
from collections.abc import Mapping
from typing import Any

from tenuto.errors import InputError, listed
from tenuto.models import planning
from tenuto.models.settings import dotted
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.training.presets import fine_tuning_defaults, scratch_defaults
from tenuto.models.vits.training.settings import VitsSettings
from tenuto.validation import validated

logger = logging.getLogger(__name__)

# The beginnings of the names of what only the methods `light` and `full` have.
_OF_A_PLAIN_VITS = (
    "order",
    "train_text",
    "match_pace",
    "segment_frames",
    "losses",
    "compile",
    "posterior",
    "discriminator",
    "architecture.harmonics",
    "architecture.posterior",
    "architecture.discriminator",
    "architecture.text_dropout",
    "architecture.duration_dropout",
)


def first_settings(base: Vits | None, given: Mapping[str, Any]) -> VitsSettings:
    """Without a `recipe`, a fine-tune takes `revoice`, unless a setting asks for a plain VITS."""
    # Sizes are judged only once the defaults that go with them are in place.
    others = {key: value for key, value in given.items() if key not in ("architecture", "audio")}
    asked = validated(VitsSettings, others, "Settings")
    on_gpu = asked.device not in ("cpu", "auto")
    defaults = fine_tuning_defaults(base, asked, on_gpu) if base else scratch_defaults(asked)
    settings = planning.settings_from(VitsSettings, defaults, given)
    if bool(settings.architecture.revoicer_channels) != (settings.recipe == "revoice"):
        raise InputError(
            "architecture.revoicer_channels: recipe=revoice needs a number above 0, and the "
            "other recipes need 0. Leave it out."
        )
    usual = validated(VitsSettings, defaults, "Settings")
    if base and not base.is_revoiced and "recipe" not in given:
        wanted = _without_effect(usual, settings) + ["stages"] * ("rebuild" in settings.stages)
        if wanted:
            logger.warning(
                "Taking recipe=light, because revoice has no such %s. Its voices are rougher.",
                listed(wanted),
            )
            return first_settings(base, {**given, "recipe": "light"})
    return with_effect(usual, settings)


def with_fastest_precision(
    settings: VitsSettings, given: Mapping[str, Any], stored: Mapping[str, Any] | None
) -> VitsSettings:
    """A revoicer learns as well in bf16."""
    if settings.recipe != "revoice":
        return settings
    return planning.in_bf16_on_a_cpu(settings, given, stored)


def with_effect(before: VitsSettings, after: VitsSettings) -> VitsSettings:
    """`after`, unless it changes a setting that its method does not have."""
    if names := _without_effect(before, after):
        raise InputError(f"{listed(names)}: recipe=revoice has no such setting. Leave it out.")
    return after


def _without_effect(before: VitsSettings, after: VitsSettings) -> list[str]:
    if after.recipe != "revoice":
        return []
    old, new = dotted(before.model_dump()), dotted(after.model_dump())
    return [key for key in new if key.startswith(_OF_A_PLAIN_VITS) and old[key] != new[key]]
