"""What is to be computed: leaves, and ops applied to them. Equal steps are one node."""

import itertools
from collections.abc import Container, Hashable, Iterable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from spcli.formats.blame import explained
from spcli.formats.stored import Stored
from spcli.kernels.errors import Refusal
from spcli.kernels.layout import to_dense
from spcli.kernels.ops.base import Op
from spcli.kernels.spec import Spec, spec_of
from spcli.kernels.tensor import Number, PythonNumber, Tensor

if TYPE_CHECKING:
    from spcli.kernels.labels.axis import AxisLabels

_serials = itertools.count()


class Input:
    """A tensor in a file. The engine takes `stored` when it reads it, and corrects `spec`."""

    def __init__(self, name: str, stored: Stored, path: str = "-", member: str = "") -> None:
        self.name, self.path, self.member = name, path, member
        self.stored: Stored | None = stored
        self.spec = None if stored.is_bounded else stored.spec()
        self.labels = stored.labels and cache(stored.labels)

    def labels_of(self, axis: int) -> "AxisLabels | None":
        """They are read when they are first asked for."""
        with explained(self.name):
            own = self.labels(axis) if self.labels else None
            if own and self.spec and own.size != (size := self.spec.shape[axis]):
                raise Refusal(f"axis {axis} has {size:,} indices, but {own.size:,} labels")
        return own


class Origin(NamedTuple):
    """Where a step was asked for, for messages and for the timing table."""

    text: str
    place: str = ""  # in a program


class Node:
    """Its spec is what the headers promise. The data may yet widen an integer type."""

    __slots__ = ("inputs", "op", "origin", "serial", "spec")

    def __init__(self, op: Op | None, inputs: tuple["Node", ...], spec: Spec, origin: Origin):
        self.op, self.inputs, self.spec, self.origin = op, inputs, spec, origin
        self.serial = next(_serials)  # above that of any input


class Leaf(Node):
    """Two leaves may have one source, and still be two variables of a gradient."""

    __slots__ = ("source",)

    def __init__(self, source: Input | Tensor, name: str = "") -> None:
        spec = source.spec if isinstance(source, Input) else spec_of(source)
        assert spec is not None
        super().__init__(None, (), spec, Origin(name))
        self.source = source


def _folded(op: Op, inputs: tuple[Node, ...], spec: Spec) -> Spec:
    """What is computed from typed numbers alone is such a number too, and known at once."""
    numbers = [Number(x.spec.number) for x in inputs if x.spec.number is not None]
    if spec.shape or spec.dtype.kind == "b" or not inputs or len(numbers) < len(inputs):
        return spec
    number = Number(to_dense(op.forward(numbers)).values.item())
    return spec_of(number) if number.dtype == spec.dtype else spec


class Graph:
    """Makes nodes, each only once."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, Node] = {}
        self._ops: dict[Hashable, Op] = {}
        self._inferred: dict[Hashable, Spec] = {}  # so that a loop repeats no shape rule

    def __len__(self) -> int:
        return len(self._nodes)

    def number(self, number: PythonNumber) -> Node:
        if (key := repr(number)) not in self._nodes:
            self._nodes[key] = Leaf(Number(number), key)
        return self._nodes[key]

    def apply(self, origin: Origin, op: Op, *inputs: Node) -> Node:
        op = self._ops.setdefault(op.identity, op)
        if (node := self._nodes.get(key := (op, inputs))) is None:
            kinds = op, *(x.spec.kind for x in inputs)
            if kinds not in self._inferred:
                self._inferred[kinds] = op.infer([x.spec for x in inputs])
            spec = _folded(op, inputs, self._inferred[kinds])
            node = self._nodes[key] = Node(op, inputs, spec, origin)
        return node


def ancestry(nodes: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """These nodes and all that they need, in the order they were made. It stops at known ones."""
    found = set(nodes)
    pending = list(found)
    while pending:
        if (node := pending.pop()) not in known:
            pending += (new := set(node.inputs) - found)
            found |= new
    return sorted(found, key=lambda node: node.serial)
