"""What every op consists of."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from spcli.kernels.errors import OperandRefusal, Refusal, show_shape
from spcli.kernels.kernel import Array
from spcli.kernels.layout import to_sparse
from spcli.kernels.primitives.rearrange import broadcast_to
from spcli.kernels.tensor import Axes, Shape, Sparse, Tensor

SECONDS_PER_ENTRY = 4e-9


class Option(NamedTuple):
    kind: str | tuple[str, ...]  # flag, int, ints, real, number, tensor, indexers; or the choices
    metavar: str
    help: str
    default: Any = None
    required: bool = False
    place: str = ""  # "before" or "after" the operands, for one that is typed without its name
    name: str = ""  # as it is typed, where that is not the attribute's name


def option(kind: str | tuple[str, ...], metavar: str, help: str, **more: Any) -> Any:
    """Declare a setting of an op. On an instance, the attribute holds its value."""
    return Option(kind, metavar, help, **more)


class RowPlan(NamedTuple):
    """How to get an op's result block by block, cutting tensors along their first axis."""

    op: "Op"  # to run on each block, through `for_rows`
    offsets: list[int | None]  # of each of its tensors' first row; None for one that stays whole
    order: Axes | None = None  # the first operand's axes must be put in this order beforehand
    places: Array | None = None  # where each row of the blocks' results belongs, if not in turn


class Op(ABC):
    """An operation, bound to its operands and settings. Its docstring is its help."""

    operand_names: ClassVar[tuple[str, ...]] = ("A",)  # a last name of "..." allows any more
    example: ClassVar[str]

    def __init__(self, *operands: Tensor, **settings: Any) -> None:
        self.operands = operands
        self.settings = {name: spec.default for name, spec in self.options().items()} | settings
        vars(self).update(self.settings)

    @classmethod
    def options(cls) -> dict[str, Option]:
        members = (member for base in reversed(cls.__mro__) for member in vars(base).items())
        return {name: spec for name, spec in members if isinstance(spec, Option)}

    @abstractmethod
    def shape(self) -> Shape:
        """The result's shape. Refuses operands and settings that do not go together."""

    @abstractmethod
    def forward(self) -> Tensor:
        """The result, in whichever sparse layout comes naturally."""

    @abstractmethod
    def gradient(self, g: Tensor, wrt: int) -> Tensor:
        """Any tensor that, broadcast, holds the gradient at the stored positions of operand `wrt`.

        All values are floating-point. The cotangent `g` has the result's rank, but may have size 1
        on any axis, and must not be expanded to the result's shape.
        """

    def frozen(self) -> "Op":
        """An op with the same result whose pattern does not depend on the operands' values."""
        return self

    def kinks(self, wrt: int) -> Array | None:
        """The entries of operand `wrt` at or next to which the result has no derivative."""
        return None

    def row_plan(self) -> RowPlan | None:
        """None if the op needs its operands whole. Only their shapes are looked at."""
        return None

    def for_rows(self, first: int, last: int) -> "Op":
        """The op of a row plan, whose operands have just been cut to these rows."""
        return self

    def row_by_row(self, shapes: Sequence[Shape] = ()) -> RowPlan | None:
        """The plan where each row of the result comes from that row of the tensors that have it."""
        shape, own = self.shape(), [x.shape for x in self.tensors()]
        own[: len(shapes)] = shapes
        has_rows = [len(x) == len(shape) > 0 and x[0] == shape[0] for x in own]
        return RowPlan(self, [0 if x else None for x in has_rows]) if any(has_rows) else None

    def tensors(self) -> list[Tensor]:
        """The operands, and then the settings that are tensors."""
        return [*self.operands, *(x for x in self.settings.values() if isinstance(x, Tensor))]

    def with_tensors(self, tensors: Sequence[Tensor]) -> Self:
        names = [name for name, x in self.settings.items() if isinstance(x, Tensor)]
        count = len(self.operands)
        return self.replace(*tensors[:count], **dict(zip(names, tensors[count:], strict=True)))

    def cpu_seconds(self) -> float:
        """A rough guess at the time that one CPU thread takes."""
        return SECONDS_PER_ENTRY * sum(x.nnz for x in self.tensors())

    def replace(self, *operands: Tensor, **settings: Any) -> Self:
        return type(self)(*(operands or self.operands), **(self.settings | settings))

    def with_operand(self, number: int, operand: Tensor) -> Self:
        return self.replace(*self.operands[:number], operand, *self.operands[number + 1 :])

    def moved(self, transfer: Callable[[Array], Array]) -> Self:
        """The op on another device. A tensor that it uses twice moves once."""
        moved = {key: x.moved(transfer) for key, x in {id(x): x for x in self.tensors()}.items()}
        return self.with_tensors([moved[id(x)] for x in self.tensors()])


class MaskedOp(Op):
    mask: Tensor | None = option("tensor", "M", "Compute only at M's stored positions.")

    def pattern(self) -> Sparse | None:
        """The mask, in the result's shape."""
        return None if self.mask is None else broadcast_to(to_sparse(self.mask), self.shape())

    def checked(self, shape: Shape) -> Shape:
        if self.mask is not None:
            try:
                check_broadcasts(self.mask.shape, shape, "the mask")
            except Refusal as refusal:
                raise OperandRefusal(len(self.operands), str(refusal)) from None
        return shape


def broadcast_shapes(a: Shape, b: Shape) -> Shape | None:
    """NumPy's rule, for sizes of any magnitude. None if the shapes do not go together."""
    rank = max(len(a), len(b))
    pairs = list(zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b, strict=True))
    if any(x != y and 1 not in (x, y) for x, y in pairs):
        return None
    return tuple(y if x == 1 else x for x, y in pairs)


def check_broadcasts(shape: Shape, target: Shape, what: str) -> None:
    if broadcast_shapes(shape, target) != target:
        raise Refusal(
            f"{what} ({show_shape(shape)}) does not broadcast to the result ({show_shape(target)})"
        )


def checked_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise Refusal(f"axis {axis} is out of range for a tensor with {ndim} axes")
    return axis % ndim


def checked_axes(axes: Sequence[int], ndim: int) -> Axes:
    checked = tuple(checked_axis(axis, ndim) for axis in axes)
    if len(set(checked)) < len(checked):
        raise Refusal(f"the axes {','.join(map(str, axes))} name one axis twice")
    return checked


def check_real(tensor: Tensor, what: str) -> None:
    if tensor.dtype.kind == "c":
        raise Refusal(f"{what} is not defined for complex values; map them to real or abs first")
