"""`assemble`, and writing a table, as whole processes beside pandas and SciPy scripts."""

import os
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np

from spcli.bench.inputs import MILLION
from spcli.bench.measure import Case
from spcli.bench.process_cases import Workshop
from spcli.kernels.canonical import canonical
from spcli.kernels.kernel import Array
from spcli.kernels.labels.arrow import TEXT, pa, pc
from spcli.kernels.tensor import Coo, Tensor

ENTRIES = 10 * MILLION
GROUP = "tables"

# Each script comes with pandas' own parser and with Arrow's. The faster one is the peer.
READERS = {
    "pandas": "t = pd.read_csv('t.csv')\n",
    "pandas-arrow": "t = pd.read_csv('t.csv', engine='pyarrow', dtype_backend='pyarrow')\n",
}
AS_INDICES = "i, j, ids = t.user.to_numpy('i4'), t.item.to_numpy('i4'), {}\n"
AS_LABELS = """(i, users), (j, items) = (pd.factorize(t[x], sort=True) for x in ('user', 'item'))
i, j, ids = i.astype('i4'), j.astype('i4'), {'users': users, 'items': items}
"""
SAVE = """sp.save_npz(out, sp.csr_array((t.rating.to_numpy(), (i, j))), compressed=False)
for name, own in ids.items(): own.to_frame(name=name).to_feather(name, compression='uncompressed')
"""
TO_CSV = """import pandas as pd
a = sp.load_npz('a.npz').tocoo()
pd.DataFrame({'row': a.row, 'column': a.col, 'value': a.data}).to_csv(out, index=False)
"""
# The ids -> their prefixes in the file, the options of `assemble`, and the script's own step.
IDS = {
    "indices": (("", ""), " --base 0", AS_INDICES),
    "numeric labels": (("", ""), "", AS_LABELS),
    "text labels": (("user_", "item_"), "", AS_LABELS),
}


def _ratings(entries: int) -> tuple[Array, Array, Array]:
    """In no order, with 10 for each user and 100 for each item."""
    rng = np.random.default_rng(0)
    users, items = (rng.integers(entries // each, size=entries) for each in (10, 100))
    return users, items, rng.integers(1, 11, entries) / 2


def _put_table(path: str, entries: int, prefixes: tuple[str, str]) -> None:
    from pyarrow.csv import WriteOptions, write_csv

    *numbers, ratings = _ratings(entries)
    ids = [
        pc.utf8_replace_slice(pa.array(own).cast(TEXT), 0, 0, prefix)
        for own, prefix in zip(numbers, prefixes, strict=True)
    ]
    with open(path, "wb") as file:
        file.write(b"user,item,rating\n")
        options = WriteOptions(include_header=False, quoting_style="none")
        write_csv(pa.table([*ids, ratings], ["user", "item", "rating"]), file, options)


def _load_table(path: str) -> Tensor:
    from pyarrow.csv import read_csv

    *coords, values = (column.to_numpy() for column in read_csv(path).columns)
    return canonical(Coo(tuple(int(x.max()) + 1 for x in coords), tuple(coords), values))


def table_cases(folder: str, only: str = "", entries: int = ENTRIES) -> Iterator[Case]:
    """Without pandas, spcli is timed alone."""
    shop, has_pandas = Workshop(folder), find_spec("pandas") is not None
    for kind, (prefixes, options, numbering) in IDS.items():
        if only in (title := f"assemble, {kind}, {entries:,} entries, csv"):
            _put_table(os.path.join(folder, "t.csv"), entries, prefixes)
            line = f"spcli assemble t.csv --axes user,item --value rating{options} -o c.npz"
            scripts = {
                x: f"import pandas as pd\n{own}{numbering}{SAVE}" for x, own in READERS.items()
            }
            yield shop.case(title, GROUP, entries, line, "c.npz", scripts if has_pandas else {})
    if only in (title := f"convert, {entries:,} entries, npz to csv"):
        *coords, ratings = _ratings(entries)
        shape = entries // 10, entries // 100
        shop.put("a.npz", canonical(Coo(shape, tuple(coords), ratings / 3)))
        line, scripts = "spcli convert a.npz -o c.csv", {"pandas": TO_CSV} if has_pandas else {}
        yield shop.case(title, GROUP, entries, line, "c.csv", scripts, _load_table)
