"""A speech model of your own. This one mumbles: it gives every letter the same time.

export TENUTO_MODELS=examples/toy
tenuto train DATA --model toy --out runs/toy
tenuto say runs/toy "Hello there." --out hello.wav
"""

from tenuto.models.interface import Family

from .training import clip_rules, plan_training
from .voice import open_checkpoint

FAMILY = Family("toy", open_checkpoint, plan_training, clip_rules=clip_rules)
