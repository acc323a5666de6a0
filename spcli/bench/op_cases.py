"""An op or a gradient as a case: our engine on each device, and the peers that can do it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from spcli.bench import peers
from spcli.bench.measure import OURS, Case, Engine, Oracle, timed
from spcli.bench.scipy_peer import finished, from_scipy, has_formula, matmul_gradient, to_scipy
from spcli.kernels.cpu.device import cpu
from spcli.kernels.device import Device
from spcli.kernels.dtypes import astype, promote
from spcli.kernels.gradcheck.check import check_gradient
from spcli.kernels.gradcheck.function import OpFunction
from spcli.kernels.gradient import gradient
from spcli.kernels.layout import csr_pays, to_layout
from spcli.kernels.ops.base import Op
from spcli.kernels.ops.matmul import Matmul
from spcli.kernels.tensor import Dense, Number, Tensor

MOVERS = ("transpose", "reshape", "concat", "slice", "select", "convert")
MOST_PEER_POINTERS = 1 << 28  # peers allocate by the shape


class Field(NamedTuple):
    """Who takes part, and in which cases."""

    devices: Sequence[Device]
    all_peers: bool
    only: str = ""  # text that the name of a case must have


def _finish(result: Tensor, first: Tensor, name: str) -> Tensor:
    """In the layout that the command would give it."""
    if isinstance(result, Dense) or not result.ndim:
        return to_layout(result, "dense")
    is_csr = first.layout != "coo" and csr_pays(result.shape, result.nnz) and name != "convert"
    return to_layout(result, "csr" if is_csr else "coo")


def _our_engine(
    device: Device, op: Op, more: Sequence[Tensor], compute: Callable[..., Tensor]
) -> Engine:
    def upload() -> tuple[Any, ...]:
        moved = tuple(x.moved(device.upload) for x in (op, *more))
        device.synchronize()
        return moved

    def run() -> Tensor:
        result = compute(*resident)
        device.synchronize()
        return result

    def download(result: Tensor) -> Tensor:
        return result.moved(result.device.download)

    def probe() -> dict[str, float]:
        result = run()
        transfers = timed(upload)[0] + timed(lambda: download(result))[0]
        return {"transfer_seconds": transfers} | peers.pool_peak(device.xp, run)

    resident = upload()
    return Engine(OURS, run, download, device.name, probe=dict if device is cpu else probe)


def _prepared(peer: str, device: str, engines: Iterator[Engine]) -> Iterator[Engine]:
    """A peer that fails while it converts the operands becomes an engine that fails likewise."""

    def fail(error: Exception) -> Any:
        raise error

    try:
        yield from engines
    except Exception as error:
        yield Engine(peer, partial(fail, error), from_scipy, device)


def _peer_engines(name: str, op: Op, layout: str, field: Field) -> Iterator[Engine]:
    sizes = [size for x in op.tensors() for size in x.shape]
    sizes += [x.cells for x in op.operands if x.ndim > 2 and name == "mul"]  # SciPy flattens them
    if not has_formula(name, op) or max(sizes, default=0) > MOST_PEER_POINTERS:
        return
    if name not in MOVERS:  # peers neither widen integers nor count with bools
        dtype = promote(op.operands)
        op = op.replace(*(x if isinstance(x, Number) else astype(x, dtype) for x in op.operands))
    yield from _prepared("scipy", cpu.name, peers.scipy_engines(name, op, layout))
    if field.all_peers and all(0 < x.ndim <= 2 for x in op.tensors()):
        for device in field.devices:
            for peer, make in (peers.CPU_PEERS if device is cpu else peers.GPU_PEERS).items():
                place = () if device is cpu else (device.name,)
                yield from _prepared(peer, device.name, make(name, op, layout, *place))


def _devices(field: Field) -> list[Device]:
    """The CPU always runs: its result is what the others are checked against."""
    return [cpu, *(device for device in field.devices if device is not cpu)]


def op_case(title: str, name: str, op: Op, field: Field, group: str = "") -> Case:
    def compute(op: Op) -> Tensor:
        first = next((x for x in op.tensors() if not isinstance(x, Dense)), op.operands[0])
        return _finish(op.forward(), first, name)

    ours = [_our_engine(device, op, (), compute) for device in _devices(field)]
    others = list(_peer_engines(name, op, compute(op).layout, field))
    flops = 2 * op.scalar_products() if isinstance(op, Matmul) else 0
    sizes = sum(x.nnz for x in op.tensors()), flops, sum(x.nbytes for x in op.tensors())
    return Case(title, name, group, [*ours, *others], *sizes)


def gradient_case(title: str, name: str, op: Op, wrt: int, field: Field) -> Case:
    """With a random cotangent on the result's pattern."""
    rng, result = np.random.default_rng(0), op.forward()
    g = result.with_values(np.asarray(rng.random(result.values.shape), result.dtype))
    engines = [_our_engine(x, op, [g], lambda op, g: gradient(op, wrt, g)) for x in _devices(field)]
    if name == "matmul" and wrt == 0 and not isinstance(op.operands[1], Dense):
        a, b, weights = map(to_scipy, (*op.operands, g))
        formula = partial(matmul_gradient, a, b, weights, a != 0)
        engines.append(Engine("scipy", lambda: finished(formula(), "csr"), from_scipy))

    def fits_differences(claimed: Tensor) -> bool | None:
        outcome = check_gradient(OpFunction(op), wrt, rng, g, claimed).outcome
        return None if outcome == "skipped" else outcome == "pass"

    tensors = *op.tensors(), g
    sizes = sum(x.nnz for x in tensors), 0, sum(x.nbytes for x in tensors)
    return Case(title, f"grad {name}", "", engines, *sizes, Oracle("differences", fits_differences))
