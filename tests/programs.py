"""Random programs, each with what dense NumPy says of it."""

from collections.abc import Callable
from typing import NamedTuple

import cases
import numpy as np
import scipy.sparse as sp
from oracle import Masked, dense, number, pick, sparse

SIZES = (9, 14, 23)
SMOOTH = {"sin": np.sin, "tanh": np.tanh, "square": np.square, "abs": np.abs, "neg": np.negative}
SMOOTH["relu"] = lambda x: np.maximum(x, 0)
TESTS = {"<": np.less, ">": np.greater, "<=": np.less_equal, ">=": np.greater_equal}


class Step(NamedTuple):
    name: str
    formula: Callable  # of the values of `inputs`
    inputs: tuple[str, ...]


def moved(a, move):
    return cases.like(a, move(a.cells), move(a.stored))


class RandomProgram:
    """Each line is one op on matrices, with an earlier line's value as its first operand."""

    def __init__(self, seed, lines=5):
        self.rng = np.random.default_rng(seed)
        self.operands, self.values, self.steps, self.lines = {}, {}, [], []
        self.has_dense_product = False
        last = self.operand((pick(self.rng, SIZES), pick(self.rng, SIZES)))
        kinds = [name for name in vars(type(self)) if name.startswith("step_")]
        while len(self.steps) < lines:
            first = last if self.rng.random() < 0.8 else pick(self.rng, self.matrices())
            text, formula, *inputs = getattr(self, pick(self.rng, kinds))(first, self.values[first])
            value = formula(*(self.values[x] for x in (first, *inputs)))
            if min(value.shape) > 1 and max(value.shape) < 60 and abs(value.cells).max() < 1e3:
                last = f"S{len(self.steps)}"
                self.lines.append(text.replace("$", last) if "$" in text else f"{last} = {text}")
                self.steps.append(Step(last, formula, (first, *inputs)))
                self.values[last] = value
        self.text = "\n".join([*self.lines, last])

    def evaluate(self, **changed):
        values = self.operands | changed
        for name, formula, inputs in self.steps:
            values[name] = formula(*(values[x] for x in inputs))
        return values[name]

    def save(self):
        """Gives the words that name the operands."""
        words = []
        for name, x in self.operands.items():
            if x.is_dense:
                np.save(path := f"{name}.npy", np.asarray(x.cells, order=pick(self.rng, "CF")))
            else:
                matrix = sp.coo_array((x.cells[x.stored], np.nonzero(x.stored)), x.shape)
                layout = pick(self.rng, ("coo", "csr", "csr", "csc")) if matrix.ndim == 2 else "coo"
                sp.save_npz(path := f"{name}.npz", matrix.asformat(layout), self.rng.random() < 0.3)
            words.append(f"{name}={path}")
        return words

    def matrices(self):
        return [name for name, x in self.values.items() if len(x.shape) == 2 and min(x.shape) > 1]

    def operand(self, shape):
        cells, name = self.rng.normal(size=shape), f"X{len(self.operands)}"
        is_dense = self.rng.random() < 0.3
        value = dense(cells) if is_dense else sparse(cells, self.rng.random(shape) < 0.4)
        self.operands[name] = self.values[name] = value
        return name

    def partner(self, shape):
        """An earlier value, so that steps are shared, or else a new operand."""
        known = [name for name, x in self.values.items() if x.shape == shape]
        return pick(self.rng, known) if known and self.rng.random() < 0.5 else self.operand(shape)

    def step_elementwise(self, x, a):
        name, sign = pick(self.rng, [("add", "+"), ("sub", "-"), ("mul", "*")])
        y = self.partner(pick(self.rng, [a.shape, a.shape, a.shape[1:], (a.shape[0], 1)]))
        return f"{x} {sign} {y}", lambda a, b: cases.combine(name, a, b), y

    def step_quotient(self, x, a):
        def formula(a, b):
            return cases.combine("div", a, dense(1 + b.cells**2))

        y = self.partner(a.shape)
        return f"{x} / (1 + {y} ** 2)", formula, y

    def step_scaled(self, x, a):
        factor = -2 / a.shape[1] ** 0.5
        return f"{x} * (-2 / sqrt({x}.shape[1]))", lambda a: cases.combine("mul", a, number(factor))

    def step_product(self, x, a):
        swaps, size = self.rng.random() < 0.4, pick(self.rng, SIZES)
        y = self.partner((size, a.shape[1]) if swaps else (a.shape[1], size))
        self.has_dense_product |= a.is_dense or self.values[y].is_dense
        right, mask = f"{y}.T" if swaps else y, self.operand((a.shape[0], size))

        def formula(a, b, *masks):
            return cases.under(
                masks[0] if masks else None, cases.product(a, cases.swapped(b, swaps))
            )

        if self.rng.random() < 0.3:
            return (
                f"matmul({x}, {right}, mask={mask})",
                lambda a, b: formula(a, b, self.values[mask]),
                y,
            )
        return f"{x} @ {right}", formula, y

    def step_addmm(self, x, a):
        def formula(c, a, b):
            return cases.combine("add", c, cases.combine("mul", cases.product(a, b), number(-0.5)))

        y, z = self.partner((a.shape[0], 9)), self.partner((9, a.shape[1]))
        self.has_dense_product |= self.values[y].is_dense or self.values[z].is_dense
        return f"addmm({x}, {y}, {z}, alpha=-0.5)", formula, y, z

    def step_transposed(self, x, a):
        return f"{x}.T", lambda a: moved(a, np.transpose)

    def step_reshaped(self, x, a):
        shape = a.shape[::-1]
        return f"reshape({x}, shape={shape})", lambda a: moved(a, lambda x: x.reshape(shape))

    def step_mapped(self, x, a):
        name = pick(self.rng, list(SMOOTH))
        return f"{name}({x})", lambda a: cases.like(a, SMOOTH[name](a.cells))

    def step_centred(self, x, a):
        axis = pick(self.rng, (0, 1, None))

        def formula(a):
            sums = cases.like(
                a, a.cells.sum(axis, keepdims=True), a.stored.any(axis, keepdims=True)
            )
            return cases.combine("sub", a, cases.combine("mul", sums, number(0.1)))

        return f"{x} - 0.1 * sum({x}, axis={axis}, keepdims=True)", formula

    def step_softmax(self, x, a):
        axis = int(self.rng.integers(2))

        def formula(a):
            powers = np.where(a.stored, np.exp(a.cells), 0)
            return cases.like(a, powers / powers.sum(axis, keepdims=True))

        return f"softmax({x}, axis={axis})", formula

    def step_sliced(self, x, a):
        def indexer(size):
            listed = self.rng.integers(-size, size, size=7).tolist()
            first = int(self.rng.integers(size // 2))
            ranges = {
                ":": slice(None),
                "::-1": slice(None, None, -1),
                f"{first}::2": slice(first, None, 2),
            }
            ascending = sorted({index % size for index in listed})
            return pick(self.rng, [*ranges.items(), (listed, listed), (ascending, ascending)])

        (typed_rows, rows), (typed_columns, columns) = map(indexer, a.shape)
        return f"{x}[{typed_rows}, {typed_columns}]", lambda a: moved(
            a, lambda x: x[rows][:, columns]
        )

    def step_filtered(self, x, a):
        keep = a.cells.sum(0) >= -0.123
        return f"{x}[:, sum({x}, axis=0) >= -0.123]", lambda a: moved(a, lambda x: x[:, keep])

    def step_joined(self, x, a):
        axis = int(self.rng.integers(2))
        y = self.partner(a.shape)

        def formula(*parts):
            cells = np.concatenate([part.cells for part in parts], axis)
            if all(part.is_dense for part in parts):
                return dense(cells)
            return Masked(cells, np.concatenate([part.nonzeros for part in parts], axis), "coo")

        if a.is_dense != self.values[y].is_dense and not (
            a.cells.all() or self.values[y].cells.all()
        ):
            return self.step_transposed(x, a)  # which dense cells are zero would depend on rounding
        return f"concat({x}, {y}, axis={axis})", formula, y

    def step_selected(self, x, a):
        keep = np.tril(a.stored, 3) & (a.cells >= -0.345)
        return f"select({x}, tril=3, min=-0.345)", lambda a: sparse(a.cells, keep)

    def step_compared(self, x, a):
        sign, bound = pick(self.rng, list(TESTS)), pick(self.rng, (-0.234, 0.234))
        passes = TESTS[sign](a.cells, bound)
        test = dense(passes) if TESTS[sign](0, bound) else sparse(passes)
        return f"{x} * ({x} {sign} {bound})", lambda a: cases.combine("mul", a, test)

    def step_loop(self, x, a):
        def formula(a):
            for count in range(3):
                scaled = cases.product(cases.like(a, np.sin(a.cells)), sparse(np.eye(a.shape[1])))
                a = cases.combine("mul", scaled, dense(np.full(a.shape[1], count + 0.5)))
            return a

        body = "$ = sin($) @ eye($.shape[1]) * full($.shape[1], n + 0.5)"
        return f"$ = {x}\nfor n in range(3):\n    {body}", formula
