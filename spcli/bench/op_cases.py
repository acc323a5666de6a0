"""An expression or a gradient as a case: our engine on each device, and the peers that do it."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from spcli.bench import peers
from spcli.bench.expressions import computed, resources_on, tensor_of, tensors_of, with_tensors
from spcli.bench.measure import OURS, Case, Engine, Oracle, timed
from spcli.bench.scipy_peer import (
    MOST_PEER_POINTERS,
    finished,
    from_scipy,
    matmul_gradient,
    ones_on,
    peer_op,
    to_scipy,
)
from spcli.engine.expression import Leaf, Node
from spcli.engine.function import ExpressionFunction
from spcli.engine.run import Runner
from spcli.kernels.cpu.device import cpu
from spcli.kernels.device import Device
from spcli.kernels.gradcheck.check import check_gradient
from spcli.kernels.layout import csr_pays, to_layout
from spcli.kernels.ops.matmul import Matmul
from spcli.kernels.tensor import Tensor


class Field(NamedTuple):
    """Who takes part, and in which cases."""

    devices: Sequence[Device]
    all_peers: bool
    only: str = ""  # text that the name of a case must have
    has_cpu_peers: bool = True
    own_files: Sequence[str] = ()  # of matrices that the large suite blows up


class Gradient(NamedTuple):
    node: Node  # that computes it
    result: Node  # of the expression that is differentiated
    variable: Node  # a leaf of both
    cotangent: Tensor


def _result_layout(name: str, result: Node) -> str:
    """The layout that the command would give it. For `convert`, CSR to COO is what is timed."""
    if result.spec.is_dense or not result.spec.shape:
        return "dense"
    first = next((x.layout for x in tensors_of(result) if not x.is_dense), "csr")
    if first == "coo" or name == "convert":
        return "coo"
    return "csr" if csr_pays(result.spec.shape, computed(result).nnz) else "coo"


def _our_engine(device: Device, result: Node, layout: str) -> Engine:
    """The leaves are uploaded, and the graph is built, before any run."""
    runner = Runner(resources_on(device))

    def upload() -> Node:
        device.use()
        (moved,) = with_tensors([result], cache(lambda tensor: tensor.moved(device.upload)))
        device.synchronize()
        return moved

    def run() -> Tensor:
        device.use()
        tensor = to_layout(runner.tensors([resident])[0], layout)
        device.synchronize()
        return tensor

    def download(tensor: Tensor) -> Tensor:
        return tensor.moved(tensor.device.download)

    def probe() -> dict[str, float]:
        tensor = run()
        transfers = timed(upload)[0] + timed(lambda: download(tensor))[0]
        return {"transfer_seconds": transfers} | peers.pool_peak(device.xp, run)

    resident = upload()
    return Engine(OURS, run, download, device.name, probe=dict if device is cpu else probe)


def _our_engines(result: Node, layout: str, field: Field) -> list[Engine]:
    """The CPU always runs: its result is what the others are checked against."""
    devices = [cpu, *(device for device in field.devices if device is not cpu)]
    return [_our_engine(device, result, layout) for device in devices]


def _prepared(peer: str, device: str, engines: Iterator[Engine]) -> Iterator[Engine]:
    """A peer that fails while it converts the operands becomes an engine that fails likewise."""

    def fail(error: Exception) -> Any:
        raise error

    try:
        yield from engines
    except Exception as error:
        yield Engine(peer, partial(fail, error), from_scipy, device)


def _single_op_operands(result: Node) -> list[Tensor]:
    """Empty for an expression of several steps."""
    is_single = all(isinstance(node, Leaf) for node in result.inputs)
    return [tensor_of(leaf) for leaf in result.inputs] if is_single else []


def _peer_engines(result: Node, layout: str, field: Field) -> Iterator[Engine]:
    """SciPy takes any expression; the other libraries, one op."""
    if field.has_cpu_peers:
        yield from _prepared("scipy", cpu.name, peers.scipy_engines(result, layout))
    operands = _single_op_operands(result)
    if not (field.all_peers and result.op and operands and all(x.ndim for x in operands)):
        return
    if (step := peer_op(result.op, operands)) is None:
        return
    are_matrices = all(x.ndim <= 2 for x in operands)
    for device in field.devices:
        if device is cpu and field.has_cpu_peers:
            for peer, make in (peers.CPU_PEERS if are_matrices else peers.TENSOR_PEERS).items():
                yield from _prepared(peer, device.name, make(step, layout))
        elif device is not cpu and are_matrices:
            for peer, make in peers.GPU_PEERS.items():
                yield from _prepared(peer, device.name, make(step, layout, device))


def _sizes(result: Node) -> tuple[int, float, int]:
    """The entries of the operands, the flops of a lone product, and the bytes of the operands."""
    tensors, flops = tensors_of(result), 0.0
    if isinstance(result.op, Matmul) and (operands := _single_op_operands(result)):
        flops = 2 * result.op.scalar_products(operands)
    return sum(x.nnz for x in tensors), flops, sum(x.nbytes for x in tensors)


def expression_case(title: str, name: str, result: Node, field: Field, group: str = "") -> Case:
    layout = _result_layout(name, result)
    engines = [*_our_engines(result, layout, field), *_peer_engines(result, layout, field)]
    return Case(title, name, group, engines, *_sizes(result))


def _scipy_gradient(gradient: Gradient) -> Iterator[Engine]:
    """Only for the left factor of a plain product of sparse matrices."""
    _, result, variable, g = gradient
    if not isinstance(result.op, Matmul) or any(result.op.settings.values()):
        return
    operands = _single_op_operands(result)
    if not operands or result.inputs.count(variable) != 1 or result.inputs[0] is not variable:
        return
    tensors = *operands, g
    if g.shape != result.spec.shape or any(x.is_dense or x.ndim != 2 for x in tensors):
        return
    if all(x.dtype.kind == "f" and max(x.shape) <= MOST_PEER_POINTERS for x in tensors):
        a, b, weights = map(to_scipy, tensors)
        formula = partial(matmul_gradient, b, weights, ones_on(a, np.dtype(bool)))
        yield Engine("scipy", lambda: finished(formula(), "csr"), from_scipy)


def gradient_case(title: str, name: str, gradient: Gradient, field: Field) -> Case:
    node, result, variable, cotangent = gradient

    def fits_differences(claimed: Tensor) -> bool | None:
        assert isinstance(variable, Leaf)
        function = ExpressionFunction(result, [variable], {}, resources_on(cpu))
        outcome = check_gradient(function, 0, np.random.default_rng(0), cotangent, claimed).outcome
        return None if outcome == "skipped" else outcome == "pass"

    engines = [*_our_engines(node, tensor_of(variable).layout, field), *_scipy_gradient(gradient)]
    oracle = Oracle("differences", fits_differences)
    return Case(title, f"grad {name}", "", engines, *_sizes(node), oracle)
