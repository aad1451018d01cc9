"""Modules and layers, under PyTorch's names."""

from . import functional as functional
from .containers import *  # noqa: F403
from .layers import *  # noqa: F403
from .module import Module as Module
from .module import Parameter as Parameter
