"""Whole spcli processes, and pipelines of them, beside the scripts that they replace."""

import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial

from spcli.bench.file_cases import load
from spcli.bench.inputs import MILLION, matrix, sparse
from spcli.bench.measure import OURS, Case, Engine, ProcessFailure
from spcli.formats.writing import write_file
from spcli.kernels.cpu.device import cpu
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import Tensor

PRELUDE = "import numpy as np, scipy.sparse as sp\n"
MTX = (
    "from scipy.io import mmread, mmwrite\ndef read(p): return mmread(p, spmatrix=False).tocsr()\n"
)
H5 = """import h5py, json
def read(p):
    with h5py.File(p) as f:
        shape = json.loads(f.attrs['binsparse'])['binsparse']['shape']
        return sp.csr_array((f['values'][()], f['indices_1'][()], f['pointers_to_1'][()]), shape)
def write(p, c):
    with h5py.File(p, 'w') as f:
        f.create_group('X').update(data=c.data, indices=c.indices, indptr=c.indptr)
        f['X'].attrs.update({'encoding-type': 'csr_matrix', 'shape': c.shape})
"""
NPZ = "read = sp.load_npz\ndef write(p, c): sp.save_npz(p, c, compressed=False)\n"
GZ = "import gzip\ndef write(p, c):\n    with gzip.open(p, 'wb', 6) as f: mmwrite(f, c)\n"
# Format -> the group, and the script's `read` and `write`.
FORMATS = {
    "mtx": (".mtx", f"{MTX}write = mmwrite\n"),
    "npz": (".npz and HDF5", NPZ),
    "h5": (".npz and HDF5", H5),
    "mtx.gz": ("compressed", MTX + GZ),
    "npz --compress": ("compressed", "read, write = sp.load_npz, sp.save_npz\n"),
}
FORMULAS = {"matmul": "a @ b", "add": "a + b", "transpose": "a.T.tocsr()"}


def _title(op: str, kind: str, entries: int, form: str) -> str:
    return f"{op}, {kind}, {entries:,} entries, {form}"


class Workshop:
    """Runs shell lines and scripts in a folder, and reads back what they wrote."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        # Scripts start as in a user's shell, where nothing limits BLAS.
        self.environment = {k: x for k, x in os.environ.items() if k != "OPENBLAS_NUM_THREADS"}

    def put(self, name: str, tensor: Tensor, compress: bool = False) -> None:
        path = os.path.join(self.folder, name)
        write_file(path, Stream.of(tensor), compress)

    def _run(self, words: list[str]) -> None:
        done = subprocess.run(words, cwd=self.folder, env=self.environment, capture_output=True)
        if done.returncode:
            last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise ProcessFailure(
                f"a timed process ended with status {done.returncode}: {last_line}"
            )

    def engine(
        self, name: str, words: list[str], output: str, read: Callable[[str], Tensor] = load
    ) -> Engine:
        path, inputs = os.path.join(self.folder, output), set(os.listdir(self.folder)) - {output}
        run = partial(self._run, words)

        def prepare() -> None:
            """In replacing a file, spcli would wait for the disk and a script would not."""
            for own in set(os.listdir(self.folder)) - inputs:
                os.remove(os.path.join(self.folder, own))

        def size() -> dict[str, float]:
            return {"file_bytes": os.path.getsize(path)}

        return Engine(name, run, lambda _: read(path), probe=size, prepare=prepare)

    def case(
        self,
        title: str,
        group: str,
        entries: int,
        line: str,
        output: str,
        scripts: dict[str, str],
        read: Callable[[str], Tensor] = load,
    ) -> Case:
        """`line` writes `output`, and each script writes its variable `out`.

        `read` takes from such a file what is to be compared.
        """
        spcli = (
            f'spcli() {{ {shlex.quote(sys.executable)} -m spcli "$@" -q --threads {cpu.threads}; }}'
        )
        engines = [
            self.engine(OURS, ["bash", "-eo", "pipefail", "-c", f"{spcli}\n{line}"], output, read)
        ]
        for name, script in scripts.items():
            source = f"{PRELUDE}out = '{name}-{output}'\n{script}"
            engines.append(
                self.engine(name, [sys.executable, "-c", source], f"{name}-{output}", read)
            )
        return Case(title, line.split()[1], group, engines, entries)

    def op_case(self, op: str, kind: str, entries: int, form: str, group: str = "") -> Case:
        (suffix, _, compress), (own_group, functions) = form.partition(" "), FORMATS[form]
        names = "a" if op == "transpose" else "ab"
        for seed, name in enumerate(names):
            self.put(f"{name}.{suffix}", matrix(kind, entries, seed), bool(compress))
        line = f"spcli {op} {' '.join(f'{x}.{suffix}' for x in names)} {compress} -o c.{suffix}"
        reads = "".join(f"{name} = read('{name}.{suffix}')\n" for name in names)
        script = f"{functions}{reads}write(out, {FORMULAS[op]})"
        title = _title(op, kind, entries, form)
        return self.case(
            title, group or own_group, entries * len(names), line, f"c.{suffix}", {"scipy": script}
        )


def _single_commands() -> Iterator[tuple[str, str, int, str]]:
    """The op, the kind of matrix, its entries and the format."""
    for form in ("mtx", "npz", "h5"):
        for op in ("matmul", "transpose"):
            yield op, "uniform", 4000, form
        for kind in ("mesh27", "mesh7", "power-law"):
            yield "matmul", kind, MILLION, form
        yield "add", "uniform", 5 * MILLION, form
        yield "transpose", "uniform", 10 * MILLION, form
    for form in ("mtx.gz", "npz --compress"):
        yield "matmul", "mesh27", MILLION, form
        yield "add", "uniform", MILLION, form


def device_cases(folder: str, gpus: list[str], scale: float, only: str) -> Iterator[Case]:
    """A product of 1e10 scalar products at full scale, as a whole command on each device."""
    rows, length = int(50_000 * scale), 450
    if only not in (title := f"command X.T @ X, {rows * length**2:.0e} products, npz"):
        return
    shop = Workshop(folder)
    shop.put("x.npz", sparse((rows, 4000), rows * length))
    line = f"-m spcli matmul x.npz x.npz --transpose-a -q --threads {cpu.threads}"
    engines = []
    for number, device in enumerate([cpu.name, *gpus]):
        words = [sys.executable, *line.split(), "--device", device, "-o", f"c{number}.npz"]
        engines.append(shop.engine(OURS, words, words[-1])._replace(device=device))
    yield Case(title, "matmul", "", engines, 2 * rows * length)


def command_cases(folder: str, only: str = "") -> Iterator[Case]:
    shop = Workshop(folder)
    for op, kind, entries, form in _single_commands():
        if only in _title(op, kind, entries, form):
            group = "under 10,000 entries" if entries < 10_000 else ""
            yield shop.op_case(op, kind, entries, form, group)
    if only in (title := "three stages, 5,000,000 entries, npz"):
        for seed, name in enumerate("ab"):
            shop.put(f"{name}.npz", matrix("uniform", 5 * MILLION, seed))
        line = "spcli transpose a.npz | spcli add - b.npz | spcli mul - 2 -o c.npz"
        script = f"{NPZ}write(out, (read('a.npz').T.tocsr() + read('b.npz')) * 2)"
        yield shop.case(title, "", 10 * MILLION, line, "c.npz", {"scipy": script})
