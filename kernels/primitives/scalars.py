"""The scalar functions that specialise kernels. They work on whole arrays too."""

import numpy as np

from spcli.kernels.kernel import Scalar, kernel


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
    return np.maximum(a, b)
