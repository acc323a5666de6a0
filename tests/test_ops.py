"""Every op against dense NumPy, over layouts, ranks, dtypes and devices."""

import numpy as np
import oracle
import pytest
from cases import FUNCTIONS, map_, random_cases
from oracle import DTYPES, assert_same, dense, masked_of, random_masked, sparse

from spcli.kernels.cpu import rank
from spcli.kernels.layout import to_layout
from spcli.kernels.ops import OPS
from spcli.kernels.ops.map import Map
from spcli.kernels.primitives import fold, top_k


def check_cases(name, device, count):
    for _, case in random_cases(name, count):
        op, expected = case.op(name, device), case.formula(*case.operands)
        spec, result = op.spec(), op.forward()
        assert_same(result, expected)
        assert (spec.shape, spec.dtype, spec.is_dense) == (
            result.shape,
            result.dtype,
            result.is_dense,
        )
        assert spec.nnz >= result.nnz


@pytest.mark.parametrize("name", OPS)
def test_op_equals_numpy(name, device, monkeypatch):
    monkeypatch.setattr(top_k, "LEAST_BLOCK", 1)
    check_cases(name, device, 400 if name == "matmul" else 150)


@pytest.mark.parametrize("name", OPS)
def test_op_equals_numpy_when_only_occurring_indices_are_numbered(name, device, monkeypatch):
    """The way of hypersparse tensors, on small ones."""
    monkeypatch.setattr(fold, "pointer_limit", lambda entries: 1)
    check_cases(name, device, 80)
    monkeypatch.setattr(rank, "BITS_PER_ENTRY", 0)
    check_cases(name, device, 40)


@pytest.mark.parametrize("name", OPS)
def test_all_zero_operands(name, device, monkeypatch):
    monkeypatch.setattr(oracle, "DENSITIES", [0])
    monkeypatch.setattr(oracle, "LAYOUTS", ["coo", "csr"])
    check_cases(name, device, 30)


@pytest.mark.parametrize("function", [*FUNCTIONS, "pow"])
def test_every_function_of_map(function, device):
    assert set(Map.options()["function"].kind) == {*FUNCTIONS, "pow"}
    for seed, dtype in enumerate(DTYPES):
        if "relu" not in function or "complex" not in dtype:
            case = map_(np.random.default_rng(seed), [dtype], function)
            op, expected = case.op("map", device), case.formula(*case.operands)
            assert_same(op.forward(), expected)
            assert op.spec().dtype == expected.cells.dtype


@pytest.mark.parametrize("layout", ["coo", "csr", "dense"])
def test_layouts(layout, device):
    for seed in range(40):
        a = random_masked(np.random.default_rng(seed), (3, 1, 4, 5)[seed % 3 :])
        result = to_layout(a.tensor().moved(device.upload), layout)
        assert masked_of(result).layout == layout
        assert_same(result, dense(a.cells) if layout == "dense" else sparse(a.cells, a.nonzeros))
