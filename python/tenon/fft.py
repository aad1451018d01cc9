"""Discrete Fourier transforms of any length: the Array API standard's extension."""

from ._fft import *  # noqa: F403
