"""The scalar functions that specialise kernels. They work on whole arrays too."""

from typing import Any

import numpy as np

from spcli.kernels.kernel import Kernel, Scalar, kernel


@kernel
def plus(a: Scalar, b: Scalar) -> Scalar:
    return a + b


@kernel
def minus(a: Scalar, b: Scalar) -> Scalar:
    return a - b


@kernel
def times(a: Scalar, b: Scalar) -> Scalar:
    return a * b


@kernel
def larger(a: Scalar, b: Scalar) -> Scalar:
    """In a kernel, `a` is int64 or float64. Of 0.0 and -0.0, it may give either."""
    return np.maximum(a, b)


@kernel
def smaller(a: Scalar, b: Scalar) -> Scalar:
    return np.minimum(a, b)


def neutral(combine: Kernel, dtype: np.dtype[Any]) -> Scalar:
    """The number that changes no other under `plus`, `larger` or `smaller`."""
    if combine is plus:
        return -dtype.type(0)  # adding 0 would turn -0.0 into 0.0
    if dtype.kind == "f":
        return dtype.type(-np.inf if combine is larger else np.inf)
    return dtype.type(np.iinfo(dtype).min if combine is larger else np.iinfo(dtype).max)
