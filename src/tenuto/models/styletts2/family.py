"""StyleTTS 2 as the commands see it."""

from tenuto.models.interface import Family
from tenuto.models.styletts2.sources import open_checkpoint, open_foreign, published_licence
from tenuto.models.styletts2.training.plan import clip_rules, plan_training
from tenuto.models.styletts2.training.reference_config import read_reference_config

FAMILY = Family(
    "styletts2",
    open_checkpoint,
    plan_training,
    open_foreign,
    read_reference_config,
    clip_rules,
    licence_of=published_licence,
)
