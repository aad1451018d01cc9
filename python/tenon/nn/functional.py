"""The layers and losses as functions, with PyTorch's arguments and defaults."""

from .._functional import *  # noqa: F403
from .._tenon import log_softmax as log_softmax
from .._tenon import relu as relu
from .._tenon import sigmoid as sigmoid
from .._tenon import silu as silu
from .._tenon import softmax as softmax
from .._tenon import softplus as softplus
from .._tenon import tanh as tanh
