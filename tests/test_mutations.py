"""Damaged files give a tensor or a clean refusal, with every kernel bounds-checked."""

import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from oracle import entries_of, pick
from test_binary_formats import CELLS, CSC, CSR, write_10x, write_matlab_73

from spcli.kernels.errors import Refusal
from spcli.kernels.tensor import Dense
from spcli.operands import read_operands

ROUNDS = int(os.environ.get("SPCLI_MUTATIONS", 200))  # raise it for a longer run
TOKENS = (
    b"0 1 - + . e D , % # \n \r \t \0 \xff nan inf 1e400 99999999999999999999 2147483648".split(
        b" "
    )
)


def write_tar(path):
    scipy.io.mmwrite("inner.mtx", CSR)
    with tarfile.open(path, "w") as archive:
        archive.add("inner.mtx")


WRITERS = {
    "general.mtx": lambda path: scipy.io.mmwrite(path, CSR * (0.1 + 1j)),
    "symmetric.mtx": lambda path: scipy.io.mmwrite(
        path, (CSR @ CSR.T).astype(int), symmetry="symmetric"
    ),
    "array.mtx": lambda path: scipy.io.mmwrite(path, CELLS @ CELLS.T, symmetry="symmetric"),
    "plain.tns": lambda path: Path(path).write_text("# remark\n1 2 3 0.5\n3 1 1 -2e-3\n2 2 2 7\n"),
    "dense.npy": lambda path: np.save(path, CELLS),
    "packed.npz": lambda path: sp.save_npz(path, CSC),
    "10x.h5": write_10x,
    "v73.mat": write_matlab_73,
    "v5.mat": lambda path: scipy.io.savemat(path, {"s": CSC}),
    "v7.mat": lambda path: scipy.io.savemat(path, {"p": {"A": CSC * 1j}}, do_compression=True),
    "one.tar": write_tar,
    **dict.fromkeys(["ours.npz", "ours.h5", "ours.h5ad", "ours.tns", "ours.mtx.gz"]),
}


def mutated(rng, content):
    content = bytearray(content)
    used = np.flatnonzero(np.frombuffer(content, np.uint8))  # binary formats are mostly padding
    for _ in range(rng.integers(1, 4)):
        at, choice = min(pick(rng, used), max(len(content) - 1, 0)), rng.random()
        if choice < 0.5:
            content[at : at + 1] = bytes([rng.integers(256)])
        elif choice < 0.9:
            content[at : at + rng.integers(3)] = pick(rng, [*TOKENS, b"", b" "])
        else:
            del content[at:]
    return bytes(content)


def read_or_refuse(word):
    try:
        tensor = read_operands([word])[word].tensor
    except Refusal as refusal:
        assert not str(refusal).endswith(("index is out of bounds", "negative index"))  # a kernel's
        return False
    if not isinstance(tensor, Dense):
        entries_of(tensor)
    return True


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS)
def test_mutated_bytes(spcli, bounds_checked, name):
    if WRITERS[name]:
        WRITERS[name](name)
    else:
        spcli("slice a.mtx :4,:6 -o", name)
    original, member = Path(name).read_bytes(), ":s" * (name == "v73.mat")
    assert read_or_refuse(name + member)
    for seed in range(ROUNDS):
        print(f"seed {seed}")
        Path(f"{seed}-{name}").write_bytes(mutated(np.random.default_rng(seed), original))
        read_or_refuse(f"{seed}-{name}{member}")
        os.remove(f"{seed}-{name}")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_mutated_arrays_under_a_good_checksum(folder, bounds_checked, layout):
    sp.save_npz("t.npz", CSR.tobsr((2, 2)) if layout == "bsr" else CSR.asformat(layout))
    original, read = dict(np.load("t.npz")), 0
    for seed in range(ROUNDS):
        rng = np.random.default_rng(seed)
        key = pick(rng, [key for key, array in original.items() if array.ndim])
        array = original[key].astype(pick(rng, ["i8", "i8", "u1", ">i4", "u8", "f8"]))
        array.flat[rng.integers(array.size)] = np.array(
            pick(rng, [0, 1, 3, 6, -1, 2**31, 2**62])
        ).astype(array.dtype)
        np.savez(
            "t.npz", **original | {key: pick(rng, [array, array, array[1:], array[None], array[0]])}
        )
        read += read_or_refuse("t.npz")
    assert 0 < read < ROUNDS
