"""`sum` and `reduce` as whole processes, beside SciPy scripts."""

from collections.abc import Iterator

from spcli.bench.inputs import MILLION, matrix
from spcli.bench.measure import Case
from spcli.bench.process_cases import Workshop

ENTRIES = 10 * MILLION
FORMULAS = {
    "sum": "a.sum(axis)",
    "mean": "a.mean(axis)",
    "var": "sp.csr_array((a.data**2, a.indices, a.indptr), a.shape).sum(axis) / a.shape[axis]"
    " - (a.sum(axis) / a.shape[axis]) ** 2",
    "max": "a.max(axis).toarray()",
    "argmin": "a.argmin(axis)",
    "count": "a.count_nonzero(axis)",
    "norm": "np.sqrt(sp.csr_array((a.data**2, a.indices, a.indptr), a.shape).sum(axis))",
}


def reduction_cases(folder: str, only: str = "", entries: int = ENTRIES) -> Iterator[Case]:
    shop = Workshop(folder)
    for kind in ("cells", "uniform"):
        titles = {
            (function, axis): f"{line} {function}, {kind}, {entries:,} entries"
            for axis, line in enumerate(("column", "row"))
            for function in FORMULAS
        }
        if chosen := {key: title for key, title in titles.items() if only in title}:
            shop.put("a.npz", matrix(kind, entries))
        for (function, axis), title in chosen.items():
            command = "sum" if function == "sum" else f"reduce {function}"
            line = f"spcli {command} a.npz --axis {axis} -o c.npy"
            script = f"a, axis = sp.load_npz('a.npz'), {axis}\nnp.save(out, {FORMULAS[function]})"
            yield shop.case(title, "reductions", entries, line, "c.npy", {"scipy": script})
