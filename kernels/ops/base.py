"""What every op consists of."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from spcli.kernels.errors import OperandRefusal, Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.layout import to_sparse
from spcli.kernels.ops.axes import Axis, Pairing, broadcast_axes, broadcast_pairs, check_broadcasts
from spcli.kernels.primitives.rearrange import broadcast_to
from spcli.kernels.spec import Shaped, Spec, working_bytes
from spcli.kernels.tensor import Axes, Shape, Sparse, Tensor

SECONDS_PER_ENTRY = 4e-9
LABEL_KINDS = ("labels", "keys", "groups")  # of options that give the result labels

Operands = Sequence[Tensor]
Specs = Sequence[Shaped]
# Starts a pass. Each piece has the number of its first row. They are in order, and may share a row.
Pieces = Callable[[], Iterable[tuple[int, Tensor]]]


class Option(NamedTuple):
    # flag, int, ints, real, number, text, texts, tensor, indexers, of LABEL_KINDS; or the choices
    kind: str | tuple[str, ...]
    metavar: str
    help: str
    default: Any = None
    required: bool = False
    # For one that is typed without its name, "before" or "after" the operands. "result" for one
    # that every command has already.
    place: str = ""
    name: str = ""  # as it is typed, where that is not the attribute's name


def option(kind: str | tuple[str, ...], metavar: str, help: str, **more: Any) -> Any:
    """Declare a setting of an op. On an instance, the attribute holds its value.

    A setting of the kind `tensor` is True where it is given. The tensor is then a last operand.
    """
    return Option(kind, metavar, help, **more)


class Step(Protocol):
    """An op applied to other steps, as `Op.lowered` sees it. An input file has no op."""

    op: "Op | None"
    inputs: tuple[Any, ...]
    spec: Spec


class Apply(Protocol):
    def __call__(self, op: "Op", *inputs: Any) -> Any: ...


class Accumulator(NamedTuple):
    """Computes an op's result from the pieces of its one operand, in one pass or in several."""

    nbytes: int
    result: Callable[[Pieces], Tensor]


def _identity(setting: Any) -> Hashable:
    """Unlike `==`, this tells 1 from 1.0 and 0.0 from -0.0, and takes slices and arrays."""
    if isinstance(setting, tuple):
        return tuple(map(_identity, setting))
    if isinstance(setting, Op):
        return setting.identity
    return id(setting) if isinstance(setting, np.ndarray) else repr(setting)


class Op(ABC):
    """An operation's settings, which never change. It holds no data. Its docstring is its help."""

    operand_names: ClassVar[tuple[str, ...]] = ("A",)  # a last name of "..." allows any more
    example: ClassVar[str]
    workspace: ClassVar[float] = 2  # the most that `forward` allocates; see `memory`
    gradient_workspace: ClassVar[float] = 4
    gradient_uses_result: ClassVar[bool] = False  # it is then given as a last operand
    knows_entries: ClassVar[bool] = False  # `infer` gives their number, not a bound on it
    moves_entries: ClassVar[bool] = False  # the result is the union of those of any pieces

    def __init__(self, **settings: Any) -> None:
        settings = {name: spec.default for name, spec in self.options().items()} | settings
        vars(self).update(settings, settings=settings)
        vars(self).update(identity=(type(self), _identity(tuple(settings.values()))))

    settings: dict[str, Any]
    identity: Hashable  # equal for ops that do the same

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("an op's settings never change")

    @classmethod
    @cache
    def options(cls) -> dict[str, Option]:
        members = (member for base in reversed(cls.__mro__) for member in vars(base).items())
        return {name: spec for name, spec in members if isinstance(spec, Option)}

    def replace(self, **settings: Any) -> Self:
        return type(self)(**(self.settings | settings))

    def without_options[Operand](self, operands: Sequence[Operand]) -> Sequence[Operand]:
        """The operands before those that options such as --mask add."""
        return operands[: len(operands) - len(self._tensor_options()) - self.computed_settings]

    def _tensor_options(self) -> list[str]:
        """Those that are given, in the order of their operands."""
        return [x for x, spec in self.options().items() if spec.kind == "tensor" and vars(self)[x]]

    def place_of(self, name: str, operands: Specs) -> int:
        """The number of the operand that a tensor option has added."""
        return len(self.without_options(operands)) + self._tensor_options().index(name)

    def sparse_option(self, name: str, operands: Operands) -> Sparse | None:
        """The positions that a tensor option stands for, if it is given."""
        return to_sparse(operands[self.place_of(name, operands)]) if vars(self)[name] else None

    def check_option_fits(self, name: str, operands: Specs, shape: Shape, what: str) -> None:
        """Refuse a tensor option that does not broadcast to the result's shape."""
        if not vars(self)[name]:
            return
        place = self.place_of(name, operands)
        try:
            check_broadcasts(operands[place].shape, shape, what)
        except Refusal as refusal:
            raise OperandRefusal(place, str(refusal)) from None

    @property
    def gives_labels(self) -> bool:
        options = self.options().items()
        return any(spec.kind in LABEL_KINDS and self.settings[name] for name, spec in options)

    @property
    def computed_settings(self) -> int:
        """How many of the last operands are settings, known only once they are computed."""
        return 0

    def settled(self, values: Operands) -> "Op":
        """The op to run on the other operands, given those settings' values on the host."""
        return self

    # What an op means.

    @abstractmethod
    def infer(self, operands: Specs) -> Spec:
        """The result's spec. Refuses operands and settings that do not go together."""

    @abstractmethod
    def forward(self, operands: Operands) -> Tensor:
        """The result, in whichever sparse layout comes naturally."""

    def axes(self, operands: Specs) -> list[Axis]:
        """Where the result's axes come from. By default, as in broadcasting."""
        return broadcast_axes(self.infer(operands).shape, [x.shape for x in operands])

    def paired(self, operands: Specs) -> list[Pairing]:
        """The operands' axes that go together index by index, kept or not. Sizes may yet differ."""
        return broadcast_pairs([x.shape for x in operands])

    # Its derivative.

    @property
    def is_differentiable(self) -> bool:
        """If not, its result counts as a constant."""
        return True

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        """Any tensor that, broadcast, holds the gradient at the stored positions of operand `wrt`.

        All values are floating-point. The cotangent `g` has the result's rank, but may have size 1
        on any axis, and must not be expanded to the result's shape.
        """
        raise NotImplementedError

    def gradient_is_separable(self, wrt: int, operands: Specs) -> bool:
        """Whether cutting along a separable axis leaves the gradient's very bits unchanged."""
        return True

    def spread_axes(self, operands: Specs) -> Axes:
        """Of one operand: the reduced axes along which the gradient needs G, but no other entry."""
        return ()

    def for_spread_part(self, operands: Specs, part: range) -> "Op":
        """The op whose gradient is this one's, for this part of one of those axes."""
        return self

    def frozen(self, operands: Specs) -> "Op | None":
        """For an op whose pattern depends on values: one that takes that result as its mask."""
        return None

    def unrounded(self) -> "Op":
        """The same op, but with no rounding of its own, which would drown a finite difference."""
        return self

    def kinks(self, wrt: int, operands: Operands) -> Array | None:
        """The entries of operand `wrt` at or next to which the result has no derivative."""
        return None

    # What lets it run sooner, or in less memory. None of this changes a result.

    def lowered(self, apply: Apply, inputs: Sequence[Step]) -> Any:
        """Steps that give the same result, and of which a loop may share some; or None."""
        return None

    def for_part(self, operands: Specs, axis: int, part: range) -> "Op":
        """The op for this part of a separable axis, once its sources have been cut to the part."""
        return self

    def permutation(self, operands: Specs) -> Axes | None:
        """For an op that does nothing but reorder the axes of one operand, their new order."""
        return None

    def accumulator(self, operands: Specs) -> Accumulator | None:
        return None

    def keeps_pattern(self, operands: Specs) -> bool:
        """Whether the result stores the very positions that the one operand does."""
        return False

    def counter(self, operands: Specs) -> "Op | None":
        """An op whose result is the number of this one's entries, if that is much cheaper."""
        return None

    def counted(self, operands: Operands) -> "Op | None":
        """For just these operands, on the CPU: an op that does the same and `knows_entries`."""
        return None

    def least_entries(self, operands: Specs) -> int:
        """Of a sparse result, for operands with exactly their `nnz`. Hopeless work shows by it."""
        return 0

    def memory(self, operands: Specs) -> int:
        """The most bytes that `forward` allocates.

        A result whose size cannot be foreseen is left out. `Device.claim` guards it instead.
        """
        tensors = *operands, self.infer(operands)
        return int(self.workspace * sum(map(working_bytes, tensors)))

    def smaller_way(self, operands: Specs) -> str | None:
        """What to tell a user for whom the result is too large."""
        return None

    def cpu_seconds(self, operands: Operands) -> float:
        """A rough guess at the time that one CPU thread takes."""
        return SECONDS_PER_ENTRY * sum(x.nnz for x in operands)


class MaskedOp(Op):
    mask: bool | None = option("tensor", "M", "Compute only at M's stored positions.")

    def pattern(self, operands: Operands, shape: Shape) -> Sparse | None:
        """The mask, in the result's shape."""
        mask = self.sparse_option("mask", operands)
        return None if mask is None else broadcast_to(mask, shape)

    def least_entries(self, operands: Specs) -> int:
        is_exact = self.mask and not operands[self.place_of("mask", operands)].is_dense
        return self.infer(operands).nnz if is_exact else 0

    def masked(self, operands: Specs, result: Spec) -> Spec:
        """The spec of a result, once the mask has been applied to it."""
        if not self.mask:
            return result
        self.check_option_fits("mask", operands, result.shape, "the mask")
        mask = operands[self.place_of("mask", operands)]
        return Spec.sparse(result.shape, result.dtype, broadcast_nnz(mask, result.shape))


def broadcast_nnz(operand: Shaped, shape: Shape) -> int:
    """The operand's entries, once it is broadcast to this shape."""
    return operand.nnz * math.prod(shape) // max(1, operand.cells)


def check_real(operand: Shaped, what: str) -> None:
    if operand.dtype.kind == "c":
        raise Refusal(f"{what} is not defined for complex values; map them to real or abs first")
