"""VITS as the commands see it."""

from tenuto.models.interface import Family
from tenuto.models.vits.hub import published_bases, published_licence
from tenuto.models.vits.sources import open_checkpoint, open_foreign
from tenuto.models.vits.training.coqui_config import read_coqui_config
from tenuto.models.vits.training.plan import clip_rules, plan_training

FAMILY = Family(
    "vits",
    open_checkpoint,
    plan_training,
    open_foreign,
    read_coqui_config,
    clip_rules,
    published_bases,
    licence_of=published_licence,
)
