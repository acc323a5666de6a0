"""The one rule by which every op matches and carries labels. It is applied as nodes are made.

Matching adds ordinary steps that reorder operands, and a result's labels follow from `Op.axes`.
So nothing that plans, cuts or runs an expression knows of labels.
"""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from spcli.engine.budget import LEAST_ROOM
from spcli.engine.expression import Graph, Input, Leaf, Node, Origin
from spcli.engine.storage import Storage
from spcli.kernels.errors import Explained, OperandRefusal
from spcli.kernels.kernel import Array
from spcli.kernels.labels import Labels
from spcli.kernels.ops.axes import Axis, Pairing
from spcli.kernels.ops.base import Op

if TYPE_CHECKING:
    from spcli.kernels.labels.axis import AxisLabels, Column
    from spcli.kernels.labels.matching import Match

COPIES = 2  # of the labels, as they are read or written


class Labelling:
    def __init__(self, graph: Graph, storage: Storage, join: str | None = None) -> None:
        """`join` says what to do where labels differ. With None, that is refused."""
        self.graph, self.storage, self.join = graph, storage, join
        self._columns: dict[int, Column] = {}  # all that are held, by identity
        self._nbytes = 0
        self._labels: dict[Node, Labels] = {}
        self._matches: dict[Hashable, tuple[Match, Sequence[Column]]] = {}  # a loop repeats them

    def may_have(self, node: Node) -> bool:
        """Told without reading any."""
        if isinstance(node, Leaf) and isinstance(node.source, Input) and node.source.labels:
            return True
        return bool(self._labels.get(node))

    def of_axis(self, node: Node, axis: int) -> "AxisLabels | None":
        if node in self._labels:
            return self._labels[node][axis] if self._labels[node] else None
        if isinstance(node, Leaf) and isinstance(node.source, Input):
            return self._counted(node.source.labels_of(axis))
        return None

    def of(self, node: Node) -> Labels:
        labels = tuple(self.of_axis(node, axis) for axis in range(node.spec.ndim))
        return labels if any(labels) else ()

    def give(self, node: Node, labels: Labels) -> Node:
        self._labels[node] = tuple(map(self._counted, labels)) if any(labels) else ()
        return node

    def _counted(self, axis: "AxisLabels | None") -> "AxisLabels | None":
        """Labels are held whole, so they come out of the budget."""
        for column in axis.columns if axis else ():
            if id(column) not in self._columns:
                self._columns[id(column)] = column
                self._nbytes += column.nbytes
                self.storage.set_aside("labels", COPIES * self._nbytes)
        if (need := COPIES * self._nbytes - LEAST_ROOM) > self.storage.resources.utmost:
            refusal = self.storage.resources.refusal("holding the labels", need, "at least")
            raise Explained(str(refusal))
        return axis

    def apply(self, origin: Origin, op: Op, *inputs: Node, join: str | None = None) -> Node:
        """As `Graph.apply`, for a step that the user has asked for."""
        if not (op.gives_labels or any(map(self.may_have, inputs))):
            return self.graph.apply(origin, op, *inputs)
        join = join or self.join
        operands = self.matched(origin, inputs, op.paired([x.spec for x in inputs]), join)
        node = self.graph.apply(origin, op, *operands)
        axes = op.axes([x.spec for x in operands])
        return self.give(node, tuple(self._carried(axis, operands, join) for axis in axes))

    def _carried(
        self, axis: Axis, operands: Sequence[Node], join: str | None
    ) -> "AxisLabels | None":
        if axis.origin == "new" or axis.is_relabelled:
            return axis.labels
        sources = [self.of_axis(operands[number], own) for number, own in axis.sources]
        found = list(dict.fromkeys(filter(None, sources)))
        if not (found or axis.keys):
            return None
        if axis.origin == "taken":
            return found[0].taken(axis.indices)
        if axis.origin == "kept" and len(found) == 1:
            return found[0]
        from spcli.kernels.labels.axis import AxisLabels
        from spcli.kernels.labels.combining import joined, shared

        if axis.origin == "kept":
            return shared(found)
        sizes = (operands[number].spec.shape[own] for number, own in axis.sources)
        parts = [own or AxisLabels(size) for own, size in zip(sources, sizes, strict=True)]
        return joined(parts, axis.keys, is_inner=join == "inner")

    def matched(
        self, origin: Origin, nodes: Sequence[Node], pairs: Sequence[Pairing], join: str | None
    ) -> list[Node]:
        """The nodes, with the labelled axes of each pairing in one order."""
        nodes = list(nodes)
        for pairing in pairs if join != "position" else ():
            labelled = [(n, axis) for n, axis in pairing if self.may_have(nodes[n])]
            if len(labelled) < 2:
                continue
            axes = {source: self.of_axis(nodes[source[0]], source[1]) for source in labelled}
            named = {x: own.names for x, own in axes.items() if own and own.names is not None}
            if len(set(map(id, named.values()))) < 2:
                continue
            match = self._match(tuple(named), list(named.values()), join)
            for (n, axis), positions in zip(named, match.positions, strict=True):
                if positions is not None:
                    nodes[n] = self._reordered(origin, nodes[n], axis, positions, match.names)
        return nodes

    def fitted(self, origin: Origin, node: Node, frame: Labels, what: str) -> Node:
        """In the order of axes that cannot change, such as a file's. Their last axes meet."""
        if self.join == "position" or not self.may_have(node):
            return node
        join = "left" if self.join in ("inner", "outer") else self.join
        for back in range(-min(len(frame), node.spec.ndim), 0):
            axis, wanted = node.spec.ndim + back, frame[back]
            if not wanted or wanted.names is None:
                continue
            if (own := self.of_axis(node, axis)) and own.names is not None:
                sources = (0, len(frame) + back), (1, axis)
                match = self._match(sources, [wanted.names, own.names], join, what)
                if (positions := match.positions[1]) is not None:
                    node = self._reordered(origin, node, axis, positions, match.names)
        return node

    def _match(
        self, sources: Pairing, names: Sequence["Column"], join: str | None, what: str = ""
    ) -> "Match":
        """`what` is the first one's owner, if that is no operand."""
        from spcli.kernels.labels.matching import Mismatch, match

        if (key := (join, *map(id, names))) not in self._matches:
            try:
                self._matches[key] = match(names, join), names
            except Mismatch as mismatch:
                (number, axis), (first, its_axis) = sources[mismatch.axis], sources[0]
                owner = what or ("the first operand" if first == 0 else f"operand {first}")
                other = f"axis {its_axis} of {owner}" if mismatch.axis else "the others"
                cause = f"the labels of its axis {axis} do not match {other}: {mismatch}"
                raise OperandRefusal(number, cause) from None
        return self._matches[key][0]

    def _reordered(
        self, origin: Origin, node: Node, axis: int, positions: Array, names: "Column"
    ) -> Node:
        """An index that the node lacks is taken from zeros, which are joined to it."""
        from dataclasses import replace

        from spcli.kernels.labels.matching import padded
        from spcli.kernels.ops.reindex import padding, reindexed

        labels, own = list(self.of(node)), self.of_axis(node, axis)
        assert own is not None
        labels[axis] = replace(own.taken(positions), names=names)
        indices, missing = padded(positions, own.size)
        zeros = Leaf(padding(node.spec, axis, missing)) if missing else None
        reordered = reindexed(partial(self.graph.apply, origin), node, axis, indices, zeros)
        return self.give(reordered, tuple(labels))
