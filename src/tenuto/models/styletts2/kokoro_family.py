"""Kokoro as the commands see it. Its files are opened with StyleTTS 2's, whose networks it has."""

from tenuto.models.interface import Family
from tenuto.models.styletts2.training.kokoro.plan import clip_rules, plan_training
from tenuto.models.styletts2.training.kokoro.pupil import open_checkpoint

FAMILY = Family("kokoro", open_checkpoint, plan_training, clip_rules=clip_rules)
