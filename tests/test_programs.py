"""Random programs equal dense NumPy, and their gradients central differences, however they run."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from bound import gradient
from cases import broadcastable, random_cases
from oracle import assert_same, masked_of, pick, random_masked
from programs import RandomProgram

from spcli.engine import chain, sort, spill
from spcli.formats.reading import open_path
from spcli.kernels.cpu.device import cpu
from spcli.kernels.ops import OPS

ROUNDS = int(os.environ.get("SPCLI_PROGRAMS", 60))  # raise it for a longer run
STEP = 1e-6


@pytest.fixture(autouse=True)
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(chain, "GROWTH_PER_BLOCK", 256)
    monkeypatch.setattr(sort, "SHORTEST_RUN", 40)
    monkeypatch.setattr(spill, "STRIDE", 4)


def load(path):
    return open_path(path).stored("").load()


def results(spcli, command, program, ways):
    """In memory; and it is the same in each other way, to the bit unless BLAS has a part in it."""
    words = [program.text, *program.save(), "--report", "r.json", "--force"]
    spcli(f"{command} -o whole.npz", *words)
    whole, blocks = load("whole.npz"), 0
    for way in ways:
        spcli(f"{command} -o cut.npz {way}", *words)
        assert_same(load("cut.npz"), masked_of(whole), exact=not program.has_dense_product)
        blocks = max(blocks, json.loads(Path("r.json").read_text())["blocks"])
    return whole, blocks


def check_value(spcli, seed, ways):
    program = RandomProgram(seed)
    print(f"seed {seed}\n{program.text}")
    whole, blocks = results(spcli, "eval", program, ways)
    assert_same(whole, program.evaluate())
    return blocks


def check_gradient(spcli, seed, ways):
    """Whether the differences were smooth, and saw a slope."""
    program, rng = RandomProgram(seed), np.random.default_rng(seed)
    print(f"seed {seed}\n{program.text}")
    name = pick(rng, [x for step in program.steps for x in step.inputs if x in program.operands])
    operand = program.operands[name]
    np.save("g.npy", g := rng.normal(size=program.evaluate().shape))
    got, _ = results(spcli, f"grad eval --wrt {name} --cotangent g.npy", program, ways)
    got, direction = masked_of(got), rng.normal(size=operand.shape) * operand.stored
    np.testing.assert_array_equal(got.stored, operand.stored)

    def loss(step):
        moved = operand._replace(cells=operand.cells + step * direction)
        return np.sum(g * program.evaluate(**{name: moved}).cells)

    near, far = ((loss(step) - loss(-step)) / (2 * step) for step in (STEP, 3 * STEP))
    if abs(near - far) > 1e-6 * (1 + abs(near)):
        return False
    assert np.sum(got.cells * direction) == pytest.approx(near, rel=1e-4, abs=1e-5)
    return abs(near) > 1e-3


BUDGETS = ["--max-memory 1", "--max-memory 30K"]


def test_values(spcli):
    blocks = [check_value(spcli, seed, BUDGETS) for seed in range(ROUNDS)]
    assert min(blocks) > 1


def test_gradients(spcli):
    assert sum(check_gradient(spcli, seed, BUDGETS) for seed in range(ROUNDS)) > ROUNDS / 2


def test_on_a_cluster(spcli, cluster):
    ways = [f"--scheduler {cluster.scheduler_address}"]
    assert min(check_value(spcli, seed, ways) for seed in range(ROUNDS // 10)) > 1
    assert sum(check_gradient(spcli, seed, ways) for seed in range(ROUNDS // 20)) > 0


def test_gradcheck_passes_them(spcli):
    verdicts = []
    for seed in range(ROUNDS // 3):
        program = RandomProgram(seed)
        print(f"seed {seed}\n{program.text}")
        done = spcli("gradcheck eval --json", program.text, *program.save())
        verdicts += [row["verdict"] for row in json.loads(done.text)["operands"]]
    assert verdicts.count("pass") > 0.9 * len(verdicts)


@pytest.mark.parametrize("name", OPS)
def test_no_budget_changes_any_op_or_its_gradient(name):
    """In every dtype, rank and layout."""
    for rng, case in random_cases(name, ROUNDS):
        op = case.op(name, cpu)
        g = random_masked(rng, broadcastable(rng, op.shape()), ["float32", "float64"]).tensor()
        wrt = int(rng.integers(len(case.operands)))
        whole = op.forward(), gradient(op, wrt, g)
        cut = op.within(1).forward(), gradient(op, wrt, g)
        dense_count = sum(x.is_dense for x in (*case.operands[-2:], g))
        may_use_blas = name in ("matmul", "addmm", "einsum", "kron") and dense_count > 1
        for ours, expected in zip(cut, whole, strict=True):
            assert_same(ours, masked_of(expected), exact=not may_use_blas)
