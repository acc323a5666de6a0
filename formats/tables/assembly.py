"""A file, and what the options of `assemble` say that it holds -> a tensor."""

from typing import NamedTuple

from spcli.formats import foreign
from spcli.formats.recognition import binary_format, is_hdf5, is_parquet
from spcli.formats.registry import FORMATS
from spcli.formats.source import Source
from spcli.formats.sparse_arrays import Compressed
from spcli.formats.tables import arrays, layout, long, wide
from spcli.formats.tables.dialect import Dialect
from spcli.formats.tables.listed import Listed
from spcli.formats.tables.table import Table
from spcli.formats.tables.text_file import STAND_IN, TextFile
from spcli.kernels.errors import Refusal
from spcli.kernels.tensor import Shape


class Recipe(NamedTuple):
    axes: tuple[str, ...] | None
    value: str | None
    base: int | None
    shape: Shape | None
    graph: bool
    undirected: bool
    wide: bool
    row_labels: bool | None
    form: str | None  # of --as

    def check(self) -> None:
        """Refuse options that contradict each other, or would have no effect."""
        if [bool(self.axes), self.wide, bool(self.form)].count(True) != 1:
            raise Refusal("say what the file holds, with one of --axes, --wide and --as")
        if not self.axes and (self.value is not None or self.graph or self.undirected):
            raise Refusal("--value, --graph and --undirected go with --axes")
        if self.wide and (self.base is not None or self.shape is not None):
            raise Refusal("--wide takes neither --base nor --shape")
        if self.row_labels is not None and not self.wide:
            raise Refusal("--row-labels and --no-row-labels go with --wide")
        if self.form == "svmlight" and self.base is None:
            raise Refusal("SVMlight's indices may count from 0 or from 1: add --base 0 or --base 1")
        rank = len(self.axes) if self.axes else 2
        if self.shape is not None and self.axes and self.base is None:
            raise Refusal("--shape is for indices: add --base 0 or --base 1")
        if self.shape is not None and len(self.shape) != rank:
            raise Refusal(f"--shape has {len(self.shape)} sizes, for {rank} axes")
        if self.is_graph and (rank != 2 or (self.shape and self.shape[0] != self.shape[1])):
            raise Refusal("a graph has two --axes of one size")

    @property
    def is_graph(self) -> bool:
        return self.graph or self.undirected


def _of_rows(table: Table, recipe: Recipe) -> Listed:
    columns = long.Columns.of(table, recipe.axes or (), recipe.value)
    if recipe.base is None:
        return long.by_labels(table, columns, recipe.is_graph)
    return long.by_indices(table, columns, recipe.base, recipe.shape, recipe.is_graph)


def _of_text(source: Source, recipe: Recipe, dialect: Dialect) -> Listed:
    if FORMATS["mtx"].signature(source.head) and not dialect.skip:
        raise Refusal("it is a Matrix Market file, which every command reads as it is")
    long_delimiter = dialect.delimiter if dialect.delimiter and dialect.delimiter[1:] else ""
    file = TextFile(source, dialect.encoding, dialect.skip, long_delimiter)
    if long_delimiter:
        dialect = dialect._replace(delimiter=STAND_IN)
    if recipe.axes:
        return _of_rows(layout.long_table(file, dialect, recipe.axes, recipe.value), recipe)
    if recipe.wide:
        return wide.of_grid(*layout.wide_table(file, dialect, recipe.row_labels))
    if recipe.form != "svmlight":
        raise Refusal(f"--as {recipe.form} is for arrays in an .npz or an HDF5 group")
    from spcli.formats.tables import svmlight

    return svmlight.read(file, recipe.base or 0, recipe.shape)


def _of_parquet(source: Source, recipe: Recipe) -> Listed:
    from spcli.formats.tables.parquet_table import ParquetTable

    if recipe.form:
        raise Refusal("a Parquet table takes --axes or --wide")
    table = ParquetTable(source)
    if recipe.wide:
        return wide.of_grid(table, table.grid(recipe.row_labels))
    return _of_rows(table, recipe)


def _of_arrays(group: arrays.Group, recipe: Recipe) -> Listed | Compressed:
    if recipe.form in ("csr", "csc"):
        return arrays.compressed(group, recipe.form, recipe.base or 0, recipe.shape)
    if not recipe.axes:
        raise Refusal("arrays take --axes, --as csr or --as csc")
    return _of_rows(arrays.ArrayTable(group), recipe)


def _kind(source: Source) -> str:
    """npz, h5, parquet or text. Any other file is refused."""
    if is_parquet(source):
        return "parquet"
    found = binary_format(source.head)
    if found is FORMATS["npz"] and not FORMATS["zip"].module.is_npz(source):
        FORMATS["zip"].module.contents(source)  # which names a spreadsheet
        raise Refusal("it is a zip archive; pipe the table in, as with `unzip -p`")
    if found is FORMATS["tar"]:
        raise Refusal("it is a tar archive; pipe the table in, as with `tar -xO`")
    if found and found.name not in ("npz", "h5"):
        raise Refusal(f"it is a {found.title} file, and no table; other commands read it as it is")
    if found:
        return found.name
    if b"\0" in source.head and is_hdf5(source):
        return "h5"
    foreign.check_start(source.head)
    return "text"


def assembled(source: Source, member: str, recipe: Recipe, dialect: Dialect) -> Listed | Compressed:
    """A table is read to its end, since only that tells its shape."""
    kind = _kind(source)
    if kind != "text" and dialect._replace(exact_labels=False) != Dialect():
        raise Refusal("it is not text, so options such as --delimiter and --header do not apply")
    if kind in ("npz", "h5"):
        open_group = arrays.npz_group if kind == "npz" else arrays.hdf5_group
        return _of_arrays(open_group(source, member), recipe)
    if member:
        raise Refusal("a table has no members")
    return _of_parquet(source, recipe) if kind == "parquet" else _of_text(source, recipe, dialect)
