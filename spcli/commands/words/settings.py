"""Settings that name a file or refer to labels -> the arrays that their op works with."""

from spcli.engine.expression import Node
from spcli.engine.labels import Labelling
from spcli.kernels.ops.base import Op


def resolved(op: Op, a: Node, labelling: Labelling) -> Op:
    """`a` is the op's first operand. An option is told by its kind, not by its op."""
    for name, spec in op.options().items():
        if spec.kind == "indexers" and spec.place:
            from spcli.commands.words.indexers import by_position

            op = by_position(op, a, labelling)
        elif spec.kind in ("labels", "groups") and op.settings[name]:
            from spcli.commands.words import label_files

            find = label_files.given_labels if spec.kind == "labels" else label_files.groups
            op = op.replace(**{name: find(op.settings[name], op.settings["axis"], a, labelling)})
    return op
