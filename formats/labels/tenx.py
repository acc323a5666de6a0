"""The labels of 10x's genes and cells, under the names that scanpy gives them."""

import re
from collections.abc import Mapping

from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.labels.arrow import TEXT, pa, pc
from spcli.kernels.labels.axis import AxisLabels, Column, as_names, decoded, examples

FEATURE_COLUMNS = ("gene_symbols", "feature_types", "chromosome", "start", "end")  # after the id
USUAL_TYPE = "Gene Expression"
LINE_BYTES = 64  # of memory, at least, while a list is written


def barcodes(column: Column) -> AxisLabels | None:
    names = as_names(column, keeps_numbers=not len(column))
    return None if names is None else AxisLabels(len(column), names, role="barcodes")


def features(ids: Column, annotations: Mapping[str, Column]) -> AxisLabels | None:
    if any(len(column) != len(ids) for column in annotations.values()):
        raise Refusal("lengths disagree: the ids and the names of its features")
    names = as_names(ids, keeps_numbers=not len(ids))
    if names is None and annotations.get("gene_symbols", ids).equals(ids):
        return None
    return AxisLabels(len(ids), names, annotations)


def _columns(text: bytes) -> list[Column]:
    """Of a table with tabs and no header."""
    from pyarrow import csv

    if not (text := re.sub(rb"(?m)^[ \t\r]*\n", b"", text + b"\n")):
        return [pa.array([], TEXT)]
    table = csv.read_csv(
        pa.py_buffer(text),
        csv.ReadOptions(use_threads=False, autogenerate_column_names=True),
        csv.ParseOptions(delimiter="\t"),
        csv.ConvertOptions(column_types={f"f{n}": TEXT for n in range(1 + len(FEATURE_COLUMNS))}),
    )
    return [pc.utf8_trim_whitespace(column.combine_chunks().cast(TEXT)) for column in table.columns]


def read_barcodes(text: bytes) -> AxisLabels | None:
    return barcodes(_columns(text)[0])


def read_features(text: bytes) -> AxisLabels | None:
    ids, *others = _columns(text)
    if not others and pc.all(pc.match_substring_regex(ids, "[,; ]")).as_py():
        raise Refusal(f"its columns are not separated by tabs: {examples(ids[:1])}")
    return features(ids, dict(zip(FEATURE_COLUMNS, others, strict=False)))


def _lines(columns: list[Column]) -> bytes:
    if any(pc.any(pc.match_substring_regex(x, '[\t\r\n]|^"|^$')).as_py() for x in columns):
        raise Refusal("10x cannot hold a label that is empty, quoted, or has a tab or a line break")
    lines = pc.binary_join_element_wise(*columns, pa.scalar("\t", TEXT))
    return "".join(f"{line}\n" for line in lines.to_pylist()).encode()


def _names(axis: AxisLabels | None, size: int) -> Column:
    cpu.claim(LINE_BYTES * size, f"naming {size:,} indices")
    return (axis or AxisLabels(size)).names_or_numbers()


def barcode_lines(cells: AxisLabels | None, size: int) -> bytes:
    return _lines([_names(cells, size)])


def feature_lines(genes: AxisLabels | None, size: int) -> bytes:
    """Readers need all three columns. A gene with no symbol has its id for one."""
    ids, annotations = _names(genes, size), genes.annotations if genes else {}
    defaults = {"gene_symbols": ids, "feature_types": pa.repeat(pa.scalar(USUAL_TYPE, TEXT), size)}
    columns = [ids]
    for name, default in defaults.items():
        given = decoded(annotations.get(name, default)).cast(TEXT)
        columns.append(pc.if_else(pc.not_equal(given, "").fill_null(False), given, default))
    return _lines(columns)
