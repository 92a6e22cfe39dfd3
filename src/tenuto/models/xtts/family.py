"""XTTS as the commands see it."""

from tenuto.models.interface import Family
from tenuto.models.xtts.hub import published_licence
from tenuto.models.xtts.sources import open_checkpoint, open_foreign
from tenuto.models.xtts.training.plan import clip_rules, plan_training

FAMILY = Family(
    "xtts",
    open_checkpoint,
    plan_training,
    open_foreign,
    clip_rules=clip_rules,
    licence_of=published_licence,
)
