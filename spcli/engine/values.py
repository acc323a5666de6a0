"""The values of nodes, wherever they are just now, and the account of those in memory."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spcli.engine.blocks import MemoryRows, Rows
from spcli.engine.cuts import Cut
from spcli.engine.expression import Input, Origin
from spcli.kernels.ops.base import Op
from spcli.kernels.spec import Spec
from spcli.kernels.tensor import Coo, Csr, Tensor


class Deferred(NamedTuple):
    """A step that is run only when its result is read, and then block by block."""

    op: Op
    cut: Cut
    inputs: Sequence["Value"]  # those that are cut have that axis first
    specs: Sequence[Spec]  # of the operands, as the op sees them
    spec: Spec
    origin: Origin
    depth: int  # deferred steps in a row, up to this one
    need: int  # the least memory in which all those steps work
    least_bytes: int  # of its result
    would_fit: bool = False  # it is cut only so that its blocks are written while others are made


def held_bytes(tensor: Tensor) -> int:
    """A view keeps all of its array in memory."""
    pattern = tensor.coords if isinstance(tensor, Coo) else ()
    arrays = tensor.arrays if isinstance(tensor, Csr) else (*pattern, tensor.values)
    owners = [
        x.base if isinstance(x, np.ndarray) and isinstance(x.base, np.ndarray) else x
        for x in arrays
    ]
    return sum({id(owner): int(owner.nbytes) for owner in owners}.values())


class Ledger:
    def __init__(self) -> None:
        self.held = 0  # bytes
        self.values: weakref.WeakSet[Value] = weakref.WeakSet()


class Value:
    """Its content moves between file, memory and disk. It is freed when nothing refers to it."""

    def __init__(self, ledger: Ledger, content: Input | Rows | Deferred) -> None:
        self.ledger, self.nbytes = ledger, 0
        self.put(content)
        ledger.values.add(self)

    def __del__(self) -> None:
        self.ledger.held -= self.nbytes

    def put(self, content: Input | Rows | Deferred) -> None:
        nbytes = held_bytes(content.tensor) if isinstance(content, MemoryRows) else 0
        self.ledger.held += nbytes - self.nbytes
        self.content, self.nbytes = content, nbytes

    @property
    def spec(self) -> Spec:
        assert self.content.spec is not None
        return self.content.spec

    @property
    def tensor(self) -> Tensor | None:
        """If it is in memory."""
        return self.content.tensor if isinstance(self.content, MemoryRows) else None
