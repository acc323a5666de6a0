"""Parsing a program, and refusing all that is not part of its language. No file is opened yet."""

import ast
import math
import textwrap
import warnings
from collections.abc import Container, Iterable

from spcli.kernels.errors import Explained

LONGEST_PROGRAM = 100_000  # characters
DEEPEST_NESTING = 200  # of statements and expressions; A + B + C counts as (A + B) + C
MOST_STEPS = 500_000  # operators and calls, with each loop counted as often as it runs
LARGEST_INTEGER = 10**300

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.MatMult: "matmul",
}  # fmt: skip
TESTS: dict[type[ast.AST], str] = {
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.BitAnd: "&", ast.BitOr: "|",
}  # fmt: skip
CONSTANTS = {"inf": math.inf, "nan": math.nan}
STEPS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Subscript, ast.Attribute)
PLAIN = (ast.Constant, ast.Tuple, ast.List, ast.Slice, ast.keyword)
ADVICE = {
    ast.BoolOp: "write & and | for `and` and `or`, with each comparison in brackets",
    ast.AugAssign: "write X = X + Y for X += Y",
    ast.Not: "write ~ for `not`",
    ast.BitXor: "write ** for a power",
}


class Program:
    def __init__(self, text: str) -> None:
        if len(text) > LONGEST_PROGRAM:
            raise Explained(f"the program is longer than {LONGEST_PROGRAM:,} characters")
        typed = text.replace("\r\n", "\n").replace("\r", "\n")
        self.typed_lines, self.lines = typed.split("\n"), textwrap.dedent(typed).split("\n")
        self.body = self._parsed()
        if not self.body:
            raise Explained("the program is empty")
        if not isinstance(self.body[-1], ast.Expr):
            raise self.refusal(
                self.body[-1], "a program ends in an expression, which is its result"
            )

    def _parsed(self) -> list[ast.stmt]:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse("\n".join(self.lines)).body
        except SyntaxError as error:
            raise Explained(
                f"{self._place(error.lineno or 1, error.offset or 1)}: {error.msg}"
            ) from None
        except (RecursionError, MemoryError):
            raise Explained(f"the program is nested more than {DEEPEST_NESTING} deep") from None
        except ValueError as error:  # a null or a lone surrogate
            raise Explained(f"the program is not text: {error}") from None

    def _place(self, line: int, column: int) -> str:
        index = min(line, len(self.lines)) - 1
        margin = len(self.typed_lines[index]) - len(self.lines[index])
        return f"line {line}, column {column + margin}"

    def _characters(self, line: int, first: int, last: int | None) -> str:
        """The parser counts bytes."""
        return self.lines[line - 1].encode()[first:last].decode()

    def place(self, node: ast.expr | ast.stmt | ast.keyword) -> str:
        return self._place(node.lineno, 1 + len(self._characters(node.lineno, 0, node.col_offset)))

    def text(self, node: ast.expr | ast.stmt) -> str:
        """As much of it as stands on its first line."""
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        return self._characters(node.lineno, node.col_offset, end)

    def refusal(self, node: ast.expr | ast.stmt | ast.keyword, cause: object) -> Explained:
        return Explained(f"{self.place(node)}: {cause}")


class Checker:
    """Finds the operands that a program uses, and the names that it assigns."""

    def __init__(self, program: Program, operands: Container[str], functions: Container[str]):
        self.program, self.operands, self.functions = program, operands, functions
        self.used, self.assigned = set[str](), set[str]()
        self.loop_steps: dict[ast.For, int] = {}  # of one pass, inner loops aside
        self.steps = 0  # so far; a loop counts once unless its count is typed as a number
        self._statements(program.body[:-1], 1, 0)
        self._expression(program.body[-1].value, 1, 0)  # type: ignore[attr-defined]

    def _count(self, node: ast.expr | ast.stmt, steps: int) -> None:
        self.steps += steps
        if self.steps > MOST_STEPS:
            raise self.program.refusal(node, f"the program has more than {MOST_STEPS:,} steps")

    def _statements(self, body: Iterable[ast.stmt], passes: int, depth: int) -> None:
        for statement in body:
            if isinstance(statement, ast.For):
                self._loop(statement, passes, depth + 1)
            elif isinstance(statement, ast.Assign):
                self._expression(statement.value, passes, depth)
                self._assign(statement.targets)
            elif isinstance(statement, ast.Expr):
                cause = "only the last line is an expression by itself; assign this one to a name"
                raise self.program.refusal(statement, cause)
            else:
                raise self._foreign(statement, statement)

    def _assign(self, targets: Iterable[ast.expr]) -> None:
        for target in targets:
            if not isinstance(target, ast.Name):
                raise self.program.refusal(target, "only a plain name can be assigned to")
            self.assigned.add(target.id)

    def _loop(self, loop: ast.For, passes: int, depth: int) -> None:
        match loop:
            case ast.For(iter=ast.Call(ast.Name("range"), [count], []), orelse=[]):
                self._expression(count, passes, depth)
            case _:
                raise self.program.refusal(loop, "a loop is `for NAME in range(N):`")
        before = set(self.assigned)
        self._assign([loop.target])
        typed = count.value if isinstance(count, ast.Constant) and type(count.value) is int else 0
        passes *= max(1, typed)
        self._count(loop, passes)
        self._statements(loop.body, passes, depth)
        if not typed:  # the loop may never run, and an operand then keeps its name
            self.assigned -= {name for name in self.assigned - before if name in self.operands}
        own = (x for line in loop.body if not isinstance(line, ast.For) for x in ast.walk(line))
        self.loop_steps[loop] = 1 + sum(isinstance(node, STEPS) for node in own)

    def _foreign(self, node: ast.expr | ast.stmt, part: ast.AST) -> Explained:
        shown = self.program.text(node)[:40]
        advice = ADVICE.get(type(part), "see `spcli eval --help`")
        return self.program.refusal(node, f"'{shown}' is not allowed in a program; {advice}")

    def _expression(self, node: ast.expr, passes: int, depth: int) -> None:
        if depth > DEEPEST_NESTING:
            raise self.program.refusal(node, f"it is nested more than {DEEPEST_NESTING} deep")
        self._check_form(node)
        if isinstance(node, STEPS):
            self._count(node, passes)
        for child in ast.iter_child_nodes(node):
            child = child.value if isinstance(child, ast.keyword) else child
            if isinstance(child, ast.expr) and child is not getattr(node, "func", None):
                self._expression(child, passes, depth + 1)

    def _check_form(self, node: ast.expr) -> None:
        refusal = self.program.refusal
        match node:
            case ast.Name(name) if name not in self.assigned:
                if name in self.operands:
                    self.used.add(name)
                elif name not in CONSTANTS:
                    raise refusal(node, f"unknown name '{name}'; give it as {name}=FILE")
            case ast.Call(ast.Name(name)) if name not in self.functions:
                raise refusal(node, f"unknown function '{name}'; `spcli eval --help` lists them")
            case ast.Call(ast.Name(), _, keywords) if all(keyword.arg for keyword in keywords):
                pass
            case ast.Constant(int(number)) if number > LARGEST_INTEGER:
                raise refusal(node, "the number is too large")
            case ast.Compare(ops=[_, _, *_]):
                raise refusal(node, "put each comparison in brackets, and join them with & or |")
            case ast.BinOp(op=op) | ast.Compare(ops=[op]):
                if type(op) not in (*OPERATORS, *TESTS, ast.Pow, ast.FloorDiv):
                    raise self._foreign(node, op)
            case ast.UnaryOp(ast.Not() as op):
                raise self._foreign(node, op)
            case ast.Attribute(attr="T" | "shape") | ast.UnaryOp() | ast.Subscript() | ast.Name():
                pass
            case _ if not isinstance(node, PLAIN):
                raise self._foreign(node, node)
