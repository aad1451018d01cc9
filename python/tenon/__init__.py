"""Tensors with automatic differentiation.

This module is a namespace of the Python Array API standard. Autograd, `nn` and `optim` have
PyTorch's names.
"""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from . import _libraries, _tenon
from . import autograd as autograd
from . import data as data
from . import distributed as distributed
from . import fft as fft
from . import func as func
from . import linalg as linalg
from . import nn as nn
from . import optim as optim
from ._array_api import __array_api_version__ as __array_api_version__
from ._array_api import __array_namespace_info__ as __array_namespace_info__
from ._array_api import broadcast_arrays as broadcast_arrays
from ._array_api import broadcast_shapes as broadcast_shapes
from ._array_api import can_cast as can_cast
from ._array_api import finfo as finfo
from ._array_api import iinfo as iinfo
from ._array_api import isdtype as isdtype
from ._array_api import meshgrid as meshgrid
from ._array_api import result_type as result_type
from ._autocast import autocast as autocast
from ._compile import Compiled as Compiled
from ._compile import CompileStats as CompileStats
from ._compile import compile as compile
from ._device import device as device
from ._einsum import einsum as einsum
from ._files import Quantized as Quantized
from ._files import TensorFile as TensorFile
from ._files import TensorInfo as TensorInfo
from ._files import load as load
from ._files import save as save
from ._formula import Formula as Formula
from ._kernel import run_kernel as run_kernel
from ._profile import Profile as Profile
from ._status import Status as Status
from ._tenon import *  # noqa: F403
from .autograd import enable_grad as enable_grad
from .autograd import no_grad as no_grad
from .autograd import set_grad_enabled as set_grad_enabled
from .func import functional_call as functional_call
from .func import grad as grad
from .func import grad_and_value as grad_and_value
from .func import hessian as hessian
from .func import hvp as hvp
from .func import jacfwd as jacfwd
from .func import jacrev as jacrev
from .func import jvp as jvp
from .func import value_and_grad as value_and_grad
from .func import vjp as vjp
from .func import vmap as vmap

__version__ = _tenon.version()
newaxis = None

_libraries.add_pip_folders()
