"""Runs the common commands, and lists the kernels that they use: python .ci/common_kernels.py

It rewrites kernels/cpu/prebuilt/kernels.txt. With --check, it fails if that would change it.
"""

import contextlib
import io
import itertools
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp

from spcli.cli import run
from spcli.kernels.cpu.device import cpu
from spcli.kernels.cpu.prebuilt import catalogue

DTYPES = ("float64", "float32", "int64", "int32", "bool")
LAYOUTS = ("sparse", "dense")
SIDE, LONG_SIDE = 6, 1500  # the second is long enough to be sorted in two steps
FUNCTIONS = ("mean", "var", "min", "max", "argmin", "argmax", "count", "norm")
ALONG_AXES = (
    "sum A",
    "sum A --by @groups.txt",
    "softmax A",
    *(f"normalize A --norm {norm}" for norm in ("l1", "l2", "max")),
    *(f"reduce {name} A {more}" for name in FUNCTIONS for more in ("", "--by @groups.txt")),
)
UNARY = (
    *("sum A", "map log1p A", "transpose A", "reshape A --shape 2,-1", "mul A 2"),
    *("slice A 1::2", "slice A ::-1", "slice A @list.txt", "slice A 1"),
    *("select A --min 1", "select A --top-k 2", "eval X*(X>1) X=A"),
    *(f"reduce {name} A" for name in FUNCTIONS),
    *(f"convert A --layout {layout}" for layout in ("coo", "dense")),
)
OF_MATRICES = (
    "slice A :,@list.txt",
    "slice A :,@sorted.txt",
    "slice A :,1::2",
    "select A --tril 0",
    "einsum ...ii->...i A",
)
BINARY = (
    *(f"{name} A B" for name in ("add", "sub", "mul", "div", "concat", "matmul", "kron")),
    *("concat A B --axis -1", "add A B --mask M", "select A --mask B", "select A --exclude B"),
)
PRODUCTS = ("--mask M", "--transpose-b --mask M", "--top-k 2", "--exclude M --top-k 2")
HYPERSPARSE = (
    *(f"{name} A B" for name in ("add", "sub", "mul", "matmul", "concat")),
    *(
        "transpose A",
        "sum A --axis 0",
        "softmax A --axis 0",
        "normalize A",
        "reduce max A --axis 0",
    ),
)
FORMATS = ("mtx", "mtx.gz", "tns", "npz", "npy", "h5", "csv", "parquet")


def spcli(line, **files):
    words = [files.get(word, word) for word in line.replace("X=A", f"X={files.get('A')}").split()]
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        if run([*words, "-q"]) > 1:
            sys.exit(f"spcli {' '.join(words)}\n{err.getvalue()}")


def with_gradients(line, operands=1, **files):
    spcli(f"{line} -o out.npz", **files)
    for wrt in ["X"] if "eval" in line else range(operands):
        for cotangent in ("", "--cotangent out.npz"):
            spcli(f"grad {line} --wrt {wrt} {cotangent} -o g.npz", **files)


def operand(dtype, shape, layout="sparse", seed=0):
    path = f"{dtype}-{'x'.join(map(str, shape))}-{layout}-{seed}.npz"
    if not os.path.exists(path):
        entries = min(np.prod(shape) // 2, 3000)
        values = np.arange(entries) % 3 + 1
        pattern = sp.random_array(shape, density=entries / np.prod(shape), rng=seed)
        array = sp.coo_array((values[: pattern.nnz].astype(dtype), pattern.coords), shape)
        if layout == "dense":
            np.savez(path, array.toarray())
        else:
            sp.save_npz(path, array.tocsr() if len(shape) == 2 else array, compressed=False)
    return path


def operands(side, ranks, dtypes, layouts):
    Path("groups.txt").write_text("".join(f"g{n % 2}\n" for n in range(side)))
    shapes = {1: (side,), 2: (side, side), 3: (3, side, side)}
    return itertools.product(map(shapes.get, ranks), dtypes, layouts)


def run_unary(shape, dtype, layout):
    a, axes = operand(dtype, shape, layout), range(-min(len(shape), 2), 0)
    along = [f"{line} --axis {axis}" for line in ALONG_AXES for axis in axes]
    for line in (*UNARY, *along, *(OF_MATRICES if len(shape) > 1 else ())):
        with_gradients(line, operands=not ("arg" in line or "count" in line), A=a)
    for name in ("add", "sub", "mul"):  # equal patterns have kernels of their own
        with_gradients(f"{name} A A", A=a)
    spcli("eval (X>2*X)|(X!=0) X=A -o out.npz", A=a)
    if len(shape) < 3:
        with_gradients("diag A", A=a)
    spcli("info A", A=a)
    spcli("spy A -o a.png", A=a)


def run_binary(shape, dtype, layout, other_dtype, other_layout):
    """Gradients are taken in floating point, so mixes add nothing to those of equal types."""
    files = {"A": operand(dtype, shape, layout), "M": operand("bool", shape, seed=2)}
    files["B"] = operand(other_dtype, shape, other_layout, seed=1)
    for line in (*BINARY, *(f"matmul A B {more}" for more in PRODUCTS if len(shape) > 1)):
        wrt = 0 if dtype != other_dtype else 1 if "select" in line else 2
        with_gradients(line, wrt, **files)
    spcli("diff A B", **files)


def run_ops():
    for case in operands(SIDE, (1, 2, 3), DTYPES, LAYOUTS):
        run_unary(*case)
        for other in itertools.product(DTYPES if len(case[0]) == 2 else [case[1]], LAYOUTS):
            run_binary(*case, *other)
    for case in operands(LONG_SIDE, (2,), DTYPES, ("sparse",)):
        run_unary(*case)
        run_binary(*case, *case[1:])


def run_thin_products():
    for dtype, width in itertools.product(DTYPES, (1, 2, 4, 8, 16, 32, 64)):
        files = {
            "A": operand(dtype, (LONG_SIDE,) * 2),
            "B": operand(dtype, (LONG_SIDE, width), "dense"),
        }
        with_gradients("matmul A B", 2, **files)
        with_gradients("mul A B" if width == 1 else "matmul A B --transpose-a", 2, **files)


def run_tensor_products():
    """A tensor times a matrix, and MTTKRP at the usual ranks."""
    for dtype, (rank, width) in itertools.product(DTYPES, ((3, 8), (3, 16), (3, 32), (4, 64))):
        files = {"T": operand(dtype, (40,) * rank), "M": operand(dtype, (40, width), "dense")}
        axes = "ijklm"[:rank]
        with_gradients("einsum ...k,kr->...r T M", 2, **files)
        for kept in axes:
            factors = [f"{axis}r" for axis in axes if axis != kept]
            line = f"einsum {axes},{','.join(factors)}->{kept}r T {'M ' * len(factors)}"
            with_gradients(line, 2, **files)


def run_large_patterns():
    """Large operands get other kernels where their patterns are scattered, regular or in runs."""
    for dtype in DTYPES:
        for name, how in {
            "scattered": "1e5,1e5 --nnz 3e4",
            "wide": "9,3e6 --nnz 1e4",
            "band": "1e3,1e3 --nnz 2e4 --kind banded",
            "mesh7": "8e3,8e3 --nnz 56e3 --kind stencil",
            "mesh27": "8e3,8e3 --nnz 216e3 --kind stencil",
        }.items():
            spcli(f"random --shape {how} --dtype {dtype} -o {name}.npz")
        np.save("long.npy", np.ones(3_000_000, dtype))
        for factors in ("scattered.npz scattered.npz", "band.npz band.npz", "wide.npz long.npy"):
            spcli(f"matmul {factors} -o out.npz")
        for line in ("add A B", "sub A B", "mul A B", "eval X>Y X=mesh7.npz Y=mesh27.npz"):
            spcli(f"{line} -o out.npz", A="mesh7.npz", B="mesh27.npz")
        spcli("reduce argmin scattered.npz -o out.npz")


def run_hypersparse():
    """Only the positions that occur are numbered: by a bitmap, or by sorting."""
    shapes = "3e6", "2e6,2e6", "1500,1500,1500", "1e9,1e9", "1e5,1e5,1e5"
    for dtype, shape in itertools.product(DTYPES, shapes):
        for seed, name in enumerate("ab"):
            spcli(f"random --shape {shape} --nnz 5e4 --seed {seed} --dtype {dtype} -o {name}.npz")
        for line in HYPERSPARSE:
            with_gradients(line, operands=1, A="a.npz", B="b.npz")
        spcli("reduce argmax a.npz -o out.npz")


def run_formats():
    for rank, dtype, layout in itertools.product((1, 2, 3), DTYPES, LAYOUTS):
        for suffix in FORMATS:
            spcli(f"convert A -o out.{suffix}", A=operand(dtype, (SIDE,) * rank, layout))
            if suffix not in ("csv", "parquet"):
                spcli(f"convert out.{suffix} -o out.npz")
    for dtype in DTYPES:
        square = sp.load_npz(operand(dtype, (LONG_SIDE,) * 2))
        for symmetry, array in {"general": square.tocsc(), "symmetric": square + square.T}.items():
            scipy.io.mmwrite("theirs.mtx", array, symmetry=symmetry)
            spcli("convert theirs.mtx --layout csc -o out.npz")
            spcli("convert out.npz -o out.mtx")
        for kind in ("uniform", "banded", "stencil", "rmat"):
            spcli(f"random --shape 2000,2000 --nnz 3e4 --kind {kind} --dtype {dtype} -o out.npz")
    spcli("random --shape 2e4,2 --nnz 9 -o tall.h5ad")
    spcli("convert tall.h5ad -o out.npz")


def run_tables():
    for dtype, suffix in itertools.product(DTYPES, ("csv", "tsv", "parquet")):
        matrix = operand(dtype, (LONG_SIDE,) * 2)
        spcli(f"convert A -o t.{suffix}", A=matrix)
        for more in ("--base 0", "", "--graph"):
            for value in ("", "--value value"):
                spcli(f"assemble t.{suffix} --axes row,column {value} {more} -o out.npz")
                spcli(f"convert out.npz -o out.{suffix}")
        spcli(f"assemble t.{suffix} --axes row,column --undirected -o out.npz")
        spcli(f"convert A -o t.{suffix}", A=operand(dtype, (SIDE,) * 2, "dense"))
        spcli(f"assemble t.{suffix} --wide -o out.npz")
    Path("t.txt").write_text("# from to\nann bob 1\nbob cy 2.5\n")
    spcli("assemble t.txt --axes 0,1 --value 2 --graph --no-header -o out.npz")
    spcli("sum out.npz --axis 0 -o out.csv")
    spcli("convert out.npz --layout dense -o out.csv")
    Path("t.svm").write_text("1 1:0.5 3:2\n")
    spcli("assemble t.svm --as svmlight --base 1 -o out.npz")


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("list.txt").write_text("2\n0\n2\n")
        Path("sorted.txt").write_text("0\n2\n")
        run_ops()
        run_thin_products()
        run_tensor_products()
        run_large_patterns()
        run_hypersparse()
        run_formats()
        run_tables()
    lines = sorted(catalogue.line_of(*key) for key in cpu.loaded)
    if sys.argv[1:] != ["--check"]:
        catalogue.PATH.write_text("".join(f"{line}\n" for line in lines))
    elif stale := set(lines) ^ set(catalogue.PATH.read_text().splitlines()):
        sys.exit("\n".join([*sorted(stale), f"The list is stale: run python {sys.argv[0]}"]))


main()
