"""Optimizers and schedules, with PyTorch's arguments, defaults and arithmetic."""

from . import lr_scheduler as lr_scheduler
from .optimizers import *  # noqa: F403
