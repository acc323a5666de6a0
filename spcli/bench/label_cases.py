"""The single-cell jobs of docs/recipes.md beside scanpy, and what a million labels cost."""

import os
import sys
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from spcli.bench.inputs import MILLION, sparse
from spcli.bench.measure import Case
from spcli.bench.process_cases import Workshop
from spcli.bench.recipe_inputs import droplets
from spcli.formats.tenx_writing import TenxFolder
from spcli.formats.writing import Drafts, write_file
from spcli.kernels.labels.arrow import TEXT, pa
from spcli.kernels.labels.axis import AxisLabels, categorical
from spcli.kernels.primitives.rearrange import permute
from spcli.kernels.stream import Stream

ENTRIES = 10 * MILLION
CELL_TYPES = 20

FILTER = """\
spcli eval '
X = counts.T
X = X[count(X, axis=1) >= 200]
X = X[:, count(X, axis=0) >= 3]
X = normalize(convert(X, dtype="float32"), axis=1, norm="l1", scale=1e4)
log1p(X)' counts=day1/ -o cells.h5ad"""
MERGE = """\
spcli eval 'concat(A.T, B.T, keys=("day1", "day2"), join="outer")' A=day1/ B=day2/ -o merged.h5ad"""
PSEUDOBULK = "spcli sum typed.h5ad --axis 0 --by cell_type --layout dense -o pseudobulk.h5ad"

SCANPY = "import scanpy as sc\ndef read(p): return sc.read_10x_mtx(p, var_names='gene_ids')\n"
FILTER_SCRIPT = """\
a = read('day1')
sc.pp.filter_cells(a, min_genes=200)
sc.pp.filter_genes(a, min_cells=3)
sc.pp.normalize_total(a, target_sum=1e4)
sc.pp.log1p(a)
a.write_h5ad(out)
"""
MERGE_SCRIPT = """\
days = {day: read(day) for day in ('day1', 'day2')}
sc.concat(days, join='outer', label='source', index_unique='-', merge='unique').write_h5ad(out)
"""
PSEUDOBULK_SCRIPT = """\
sums = sc.get.aggregate(sc.read_h5ad('typed.h5ad'), 'cell_type', 'sum')
sums.X = sums.layers.pop('sum')
sums.write_h5ad(out)
"""


def _named(pattern: str, numbers: range) -> AxisLabels:
    return AxisLabels(len(numbers), pa.array(map(pattern.format, numbers), TEXT))


def _genes(count: int, first: int = 0) -> AxisLabels:
    numbers = range(first, first + count)
    symbols = {"gene_symbols": _named("GENE{}", numbers).names}
    return AxisLabels(count, _named("ENSG{:011}", numbers).names, symbols)


def _cells(count: int) -> AxisLabels:
    kinds = _named("type{}", range(CELL_TYPES)).names
    codes = np.random.default_rng(0).integers(CELL_TYPES, size=count)
    names = _named("ACGTACGT{:08}-1", range(count)).names
    return AxisLabels(count, names, {"cell_type": categorical(codes, kinds)})


def _put_folder(shop: Workshop, name: str, entries: int, first_gene: int = 0) -> None:
    counts = droplets(entries)
    labels = _genes(counts.shape[0], first_gene), _cells(counts.shape[1])
    with Drafts() as drafts:
        folder = TenxFolder(os.path.join(shop.folder, name, ""), None, force=True)
        folder.write(Stream.of(counts)._replace(labels=labels), drafts)


def _one_sample(shop: Workshop) -> None:
    _put_folder(shop, "day1", ENTRIES)


def _two_samples(shop: Workshop) -> None:
    _put_folder(shop, "day1", ENTRIES // 2)
    _put_folder(shop, "day2", ENTRIES // 2, first_gene=1000)


def _typed_cells(shop: Workshop) -> None:
    counts = permute(droplets(ENTRIES), (1, 0))
    labels = _cells(counts.shape[0]), _genes(counts.shape[1])
    stream = Stream.of(counts.with_values(counts.values.astype(np.float32)))
    write_file(os.path.join(shop.folder, "typed.h5ad"), stream._replace(labels=labels))


class Job(NamedTuple):
    command: str
    write_inputs: Callable[[Workshop], None]
    script: str


JOBS = {
    "filter and normalise": Job(FILTER, _one_sample, FILTER_SCRIPT),
    "merge by gene": Job(MERGE, _two_samples, MERGE_SCRIPT),
    "pseudobulk": Job(PSEUDOBULK, _typed_cells, PSEUDOBULK_SCRIPT),
}


def _million_labels(shop: Workshop, title: str, suffix: str) -> Case:
    """The peer is the same command on the same tensor without labels."""
    stream = Stream.of(sparse((MILLION, 2000), ENTRIES))
    for name, labels in {"plain": (), "named": (_cells(MILLION), _genes(2000))}.items():
        write_file(os.path.join(shop.folder, f"{name}.{suffix}"), stream._replace(labels=labels))
    case = shop.case(
        title, "", ENTRIES, f"spcli mul named.{suffix} 2 -o c.{suffix}", f"c.{suffix}", {}
    )
    words = [sys.executable, "-m", "spcli", "mul", f"plain.{suffix}", "2", "-qo", f"p.{suffix}"]
    return case._replace(engines=[*case.engines, shop.engine("unlabelled", words, f"p.{suffix}")])


def label_cases(folder: str, only: str = "") -> Iterator[Case]:
    shop = Workshop(folder)
    for name, job in JOBS.items():
        if only in (title := f"{name}, {ENTRIES:,} entries"):
            job.write_inputs(shop)
            scripts = {"scanpy": SCANPY + job.script} if find_spec("scanpy") else {}
            output = job.command.split()[-1]
            yield shop.case(title, "single-cell jobs", ENTRIES, job.command, output, scripts)
    for suffix in ("npz", "h5ad"):
        if only in (title := f"a million labels, {suffix}"):
            yield _million_labels(shop, title, suffix)
