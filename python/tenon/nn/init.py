"""Initializers. Each writes a tensor in place, unseen by autograd, and gives it back."""

from .._init import *  # noqa: F403
