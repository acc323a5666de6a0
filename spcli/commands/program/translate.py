"""A checked program -> an expression. Loops are unrolled, and nothing is computed but numbers.

Only where a shape or a layout depends on data, as with a mask for an index, is that data asked for.
"""

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from spcli.commands.program.functions import OP_OF_FUNCTION, bound, in_keywords, plain, setting
from spcli.commands.program.syntax import CONSTANTS, MOST_STEPS, OPERATORS, TESTS, Checker
from spcli.commands.words.settings import resolved
from spcli.engine.expression import Leaf, Node, Origin
from spcli.engine.labels import Labelling
from spcli.kernels.errors import Explained, OperandRefusal, Refusal
from spcli.kernels.labels import JOINS
from spcli.kernels.ops.base import Op
from spcli.kernels.tensor import Dense, Tensor

LONGEST_TEXT = 48  # of a step, in the timing table

# Gives a node's value, on the host. It is told which nodes the program may still build on.
Compute = Callable[[Node, Sequence[Node]], Tensor]


class _NotKnownYet(Exception):
    """A shape that depends on data, in a translation that reads none."""


class Translation:
    def __init__(
        self,
        checked: Checker,
        labelling: Labelling,
        leaves: Mapping[str, Leaf],
        compute: Compute | None,
    ):
        """Without `compute`, it checks what the headers allow, and `result` may be None."""
        self.program, self.loop_steps = checked.program, checked.loop_steps
        self.labelling, self.graph, self.compute = labelling, labelling.graph, compute
        self.names: dict[str, Any] = {**CONSTANTS, **leaves}
        self.origins: dict[ast.expr, Origin] = {}
        self.settings = set[Node]()  # the numbers that went into options
        self.steps, self.needs_data = 0, False
        *statements, last = self.program.body
        self.run(statements, passes=1)
        assert isinstance(last, ast.Expr)
        self.result: Node | None = self.attempt(self.final, last.value)

    def attempt(self, translate: Callable[[ast.expr], Any], node: ast.expr) -> Any:
        try:
            return translate(node)
        except _NotKnownYet:
            return _NotKnownYet

    def final(self, node: ast.expr) -> Node:
        result = self.tensor(node)
        return self.call(node, "convert", [result]) if isinstance(result, Leaf) else result

    def run(self, statements: Sequence[ast.stmt], passes: int) -> None:
        """`passes` is how often the loops around these statements run them."""
        for statement in statements:
            if isinstance(statement, ast.Assign):
                value = self.attempt(self.value, statement.value)
                self.names |= {x.id: value for x in statement.targets if isinstance(x, ast.Name)}
            elif isinstance(statement, ast.For):
                self.loop(statement, passes)

    def loop(self, loop: ast.For, passes: int) -> None:
        assert isinstance(loop.iter, ast.Call) and isinstance(loop.target, ast.Name)
        if (count := self.attempt(self.plain_setting, loop.iter.args[0])) is _NotKnownYet:
            assigned = (x for x in ast.walk(loop) if isinstance(getattr(x, "ctx", None), ast.Store))
            self.names |= {x.id: _NotKnownYet for x in assigned if isinstance(x, ast.Name)}
            return
        if type(count) is not int:
            raise self.program.refusal(
                loop.iter, "range takes a whole number, typed or from shapes"
            )
        self.steps += max(0, count) * self.loop_steps[loop]
        if max(self.steps, passes * count * self.loop_steps[loop]) > MOST_STEPS:
            raise self.program.refusal(loop, f"the program has more than {MOST_STEPS:,} steps")
        for number in range(count):
            self.names[loop.target.id] = number
            self.run(loop.body, passes * count)

    def value(self, node: ast.expr) -> Any:
        """A node; or what only options and indices take: text, True, None, a tuple, a slice."""
        try:
            return self._value(node)
        except Explained:
            raise
        except Refusal as refusal:
            raise self.program.refusal(node, in_keywords(refusal)) from None

    def tensor(self, node: ast.expr) -> Node:
        if not isinstance(value := self.value(node), Node):
            raise self.program.refusal(node, "a tensor or a number is expected here")
        return value

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(constant):
                return self.wrapped(constant)
            case ast.Name(name):
                if name not in self.names:
                    raise Refusal(
                        f"'{name}' has no value, since the loop that assigns it never ran"
                    )
                if self.names[name] is _NotKnownYet:
                    raise _NotKnownYet
                return self.wrapped(self.names[name])
            case ast.Tuple(items) | ast.List(items):
                values = [self.value(item) for item in items]
                return values if isinstance(node, ast.List) else tuple(values)
            case ast.Slice(lower, upper, step):
                return slice(*(x and self.plain_setting(x) for x in (lower, upper, step)))
            case ast.Attribute(operand, "shape"):
                return self.tensor(operand).spec.shape
            case ast.Attribute(operand):
                return self.call(node, "transpose", [self.tensor(operand)])
            case ast.Subscript(operand, index):
                return self.subscript(node, self.value(operand), self.value(index))
            case ast.UnaryOp(op, operand):
                return self.unary(node, op, operand)
            case ast.BinOp(left, ast.Pow(), right):
                return self.call(node, "pow", [self.tensor(left), self.value(right)])
            case ast.BinOp(left, ast.FloorDiv(), right):
                top, bottom = (
                    setting("a side of //", "int", self.plain_setting(x)) for x in (left, right)
                )
                if not bottom:
                    raise Refusal("it divides by zero")
                return self.wrapped(top // bottom)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                a, b = self.tensor(left), self.tensor(right)
                if type(op) in TESTS:
                    return self.comparison(node, TESTS[type(op)], a, b)
                return self.call(node, OPERATORS[type(op)], [a, b])
            case ast.Call(ast.Name(name), arguments, keywords):
                values = [self.value(argument) for argument in arguments]
                return self.call(
                    node, name, values, **{str(x.arg): self.value(x.value) for x in keywords}
                )
        raise AssertionError("the checker lets nothing else pass")

    def note_settings(self, value: Any) -> Any:
        """Remember that the numbers in it go into an option, an index or a count."""
        if isinstance(value, tuple | list):
            for item in value:
                self.note_settings(item)
        elif isinstance(value, Node) and value.spec.number is not None:
            self.settings.add(value)
        return value

    def plain_setting(self, node: ast.expr) -> Any:
        return plain(self.note_settings(self.value(node)))

    def wrapped(self, value: Any) -> Any:
        return self.graph.number(value) if type(value) in (int, float, complex) else value

    def origin(self, node: ast.expr) -> Origin:
        if node not in self.origins:
            text = self.program.text(node)
            short = text if len(text) <= LONGEST_TEXT else f"{text[: LONGEST_TEXT - 3]}..."
            self.origins[node] = Origin(short, self.program.place(node))
        return self.origins[node]

    def apply(self, node: ast.expr, op: Op, *inputs: Node, join: str | None = None) -> Node:
        try:
            return self.labelling.apply(self.origin(node), op, *inputs, join=join)
        except OperandRefusal as refusal:
            raise Refusal(f"operand {refusal.operand}: {refusal}") from None

    def data_of(self, node: Node, *needed_later: Node) -> Tensor:
        if self.compute is None:
            self.needs_data = True
            raise _NotKnownYet
        named = (x for x in self.names.values() if isinstance(x, Node))
        return self.compute(node, [*named, *needed_later])

    def unary(self, node: ast.expr, op: ast.unaryop, operand: ast.expr) -> Node:
        a = self.tensor(operand)
        if isinstance(op, ast.UAdd):
            return a
        if isinstance(op, ast.Invert):
            if a.spec.dtype != np.bool_:
                raise Refusal(f"~ takes bool, not {a.spec.dtype}: write (A == 0)")
            return self.comparison(node, "==", a, self.graph.number(0))
        if isinstance(operand, ast.Constant) and a.spec.number is not None:
            return self.graph.number(-a.spec.number)  # as it is typed, however large
        return self.call(node, "neg", [a])

    def comparison(self, node: ast.expr, test: str, a: Node, b: Node) -> Node:
        """What stands for an absent entry is zero; what stands for a single number is itself."""
        from spcli.kernels.ops.comparison import TESTS, Comparison

        dense = Comparison(test=test, zero_passes=True)
        if not (a.spec.shape or b.spec.shape):
            return self.apply(node, dense, a, b)
        dense.check_types([a.spec, b.spec])
        stand_ins: list[Any] = []
        for x in (a, b):
            if x.spec.number is not None:
                stand_ins.append(x.spec.number)
            elif not x.spec.shape and self.compute:
                stand_ins.append(self.data_of(x).values[()])
            else:
                self.needs_data |= not x.spec.shape
                stand_ins.append(x.spec.dtype.type(0))
        return self.apply(node, dense.replace(zero_passes=bool(TESTS[test](*stand_ins))), a, b)

    def subscript(self, node: ast.expr, operand: Any, index: Any) -> Any:
        if isinstance(operand, tuple):
            if type(axis := plain(index)) is not int or not -len(operand) <= axis < len(operand):
                raise Refusal(f".shape takes a whole number below the rank, {len(operand)}")
            return self.wrapped(operand[axis])
        return self.call(
            node, "slice", [operand, *(index if isinstance(index, tuple) else [index])]
        )

    def call(self, node: ast.expr, name: str, arguments: list[Any], /, **keywords: Any) -> Node:
        if name in ("eye", "full"):
            return self.made(node, name, arguments, keywords)
        if name in ("map", "reduce") and arguments and isinstance(arguments[0], str):
            keywords["function"], *arguments = arguments
        elif name == "einsum" and arguments and isinstance(arguments[0], str):
            keywords["subscripts"], *arguments = arguments
        elif name in OP_OF_FUNCTION:
            if "function" in keywords:
                raise Refusal(f"{name} has no keyword 'function'")
            if name == "pow" and len(arguments) == 2:
                keywords["exponent"] = arguments.pop()
            name, keywords["function"] = OP_OF_FUNCTION[name], name
        elif name == "slice":
            return self.sliced(node, arguments, keywords)
        self.note_settings(list(keywords.values()))
        join = keywords.pop("join", None)
        op, operands = bound(name, arguments, keywords)
        op = resolved(op, operands[0], self.labelling)
        return self.apply(node, op, *operands, join=join and setting("join", JOINS, join))

    def sliced(self, node: ast.expr, arguments: list[Any], keywords: Mapping[str, Any]) -> Node:
        from spcli.commands.program.indexing import has_text, indexing, labelled_indexing

        def count(mask: Node) -> int:
            return int(self.data_of(self.call(node, "sum", [mask]), mask).values)

        self.note_settings(arguments[1:])
        if not (arguments and isinstance(a := arguments[0], Node)):
            raise Refusal("only a tensor can be indexed: write A[INDEX, ...]")
        if not (
            self.labelling.may_have(a) or keywords.keys() - {"by_position"} or has_text(arguments)
        ):
            op, operands = indexing(a, arguments[1:], count)
            return self.apply(node, op, *operands)

        def values(index: Node, axis: int) -> Tensor:
            """Labels follow from them, so they cannot wait until the step runs."""
            if index.spec.dtype == np.bool_:
                frame = [self.labelling.of_axis(a, axis)] * index.spec.ndim
                index = self.labelling.fitted(self.origin(node), index, tuple(frame), "the tensor")
            return self.data_of(index, a)

        op, _ = bound("slice", [a], keywords)
        op = labelled_indexing(op, a, arguments[1:], self.labelling, values)
        return self.apply(node, op, a)

    def made(
        self, node: ast.expr, name: str, arguments: list[Any], keywords: Mapping[str, Any]
    ) -> Node:
        from spcli.kernels.ops.make import Full, eye

        if keywords or len(arguments) not in ((1, 2) if name == "eye" else (2,)):
            raise Refusal("write eye(N), eye(N, M) or full(SHAPE, NUMBER)")
        if name == "eye":
            sizes = zip("NM", self.note_settings(arguments), strict=False)
            return self.apply(node, eye(tuple(setting(own, "int", x) for own, x in sizes)))
        self.note_settings(arguments[0])
        shape, number = arguments
        if isinstance(number, bool):
            number = Leaf(Dense(np.array(number)))
        if not isinstance(number, Node) or number.spec.shape:
            raise Refusal("the NUMBER of full must be one number")
        return self.apply(node, Full(sizes=setting("SHAPE", "ints", shape)), number)
