"""A result's way out: its format and layout, and the writing of it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from spcli.commands.output.progress import progress
from spcli.commands.output.text import answer, note, show_tensor
from spcli.commands.words.operands import Operand
from spcli.engine import delivery
from spcli.engine.expression import Node, Origin
from spcli.engine.labels import Labelling
from spcli.engine.storage import Storage
from spcli.engine.values import Value
from spcli.formats.blame import explained
from spcli.formats.registry import FORMATS, LABELLED_PIPE_FORMAT, NUMBER_FORMAT, PIPE_FORMAT, Format
from spcli.formats.spool import require_disk
from spcli.formats.writing import Destination, Drafts
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import NoRoom, TooLarge, show_bytes
from spcli.kernels.layout import csr_pays
from spcli.kernels.ops.convert import Convert
from spcli.kernels.ops.transpose import Transpose
from spcli.kernels.primitives.rearrange import permute
from spcli.kernels.spec import Spec
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import index_dtype

LONGEST_PIPE = 1 << 40  # bytes; no disk stops a mistake that goes into a pipe
BEST_COMPRESSION = 100
TEXT_SHARE = 4  # text can be this much smaller than the arrays
WRITING = Origin("the result")


def _piped_format(operands: Sequence[Operand], is_dense: bool, has_labels: bool) -> Format:
    first = next((FORMATS[x.format] for x in operands if not x.is_number), PIPE_FORMAT)
    if has_labels:
        return first if first.is_piped_on and first.holds_labels else LABELLED_PIPE_FORMAT
    can_hold = is_dense or first.layouts != ("dense",)
    return first if first.is_piped_on and can_hold else PIPE_FORMAT


class Result:
    """All that can be refused before the work is refused on construction."""

    def __init__(self, word: str | None, options: Mapping[str, Any]) -> None:
        """`options` has those of RESULT_OPTIONS that apply to it."""
        self.layout, self.dtype = options.get("layout"), options.get("dtype")
        self.has_exact_labels = options.get("exact_labels", False)
        compress = options.get("compress", False)
        kind = Destination
        if word and word.endswith("/"):
            from spcli.formats.tenx_writing import TenxFolder as kind
        self.out = kind(word or "-", options.get("to"), compress, options["force"])
        if self.out.format:
            self.out.layout_for("dense", self.layout)
        self.is_preview = not word and os.isatty(1)

    def _layout_for(self, spec: Spec, nnz: int) -> str:
        """For a result that, before any conversion, is as `spec` says."""
        if not spec.shape:
            return "dense"
        natural = "csr" if self.wants_csr and csr_pays(spec.shape, nnz) else "coo"
        natural = "dense" if spec.is_dense else natural
        if self.is_preview:
            return "csr" if self.layout == "csc" else self.layout or natural
        return self.out.layout_for(natural, self.layout, spec.ndim)

    def last_steps(
        self, labelling: Labelling, node: Node, operands: Sequence[Operand], like: Sequence[Operand]
    ) -> Node:
        """The node as it is to be written, in the layout of the first sparse operand in `like`.

        It settles the format and the orientation, which `stream` then keeps to.
        """
        if isinstance(node.op, Convert):
            self.layout = self.layout or node.op.layout
        if labelling.may_have(node) and (frame := self.out.frame):
            self.out.check_labels(node.spec.shape, labelling.of(node))
            frame += (None,) * (node.spec.ndim - len(frame))
            with explained("the result"):
                node = labelling.fitted(WRITING, node, frame, self.out.name)
        graph, self.labels = labelling.graph, labelling.of(node)
        self.spec = spec = node.spec
        first = next((x.layout for x in like if x.layout != "dense"), None)
        self.wants_csr = first != "coo" and (first is not None or spec.ndim == 2)
        is_dense = self.layout == "dense" if self.layout else spec.is_dense
        piped = _piped_format(operands, is_dense, bool(self.labels))
        self.out.settle(piped if spec.shape else NUMBER_FORMAT)
        self.loss = None if self.is_preview else self.out.check_labels(spec.shape, self.labels)
        layout = self._layout_for(spec, 0)
        convert = Convert(dtype=self.dtype, layout=self.layout or layout)
        if convert.infer([spec]) != spec._replace(number=None):
            node = graph.apply(WRITING, convert, node)
        # CSC and dense Matrix Market list their cells by columns.
        by_columns = self.out.settled_format.dense_by_columns
        self.is_turned = layout == "csc" or (
            layout == "dense" and by_columns and spec.ndim > 1 and not self.is_preview
        )
        return graph.apply(WRITING, Transpose(), node) if self.is_turned else node

    def _check_room(self, size: int, what: str) -> None:
        """For a result that takes at least `size` bytes, uncompressed."""
        if self.out.is_file:
            is_compressed = self.out.codec or self.out.compress
            require_disk(size // BEST_COMPRESSION if is_compressed else size, what, self.out.folder)
        elif size > LONGEST_PIPE:
            limit = f"a pipe or device is given at most {show_bytes(LONGEST_PIPE)}"
            raise NoRoom(f"{what} needs at least {show_bytes(size)}, and {limit}")

    def _least_bytes(self, stream: Stream) -> int:
        if self.out.settled_format.is_text:
            indices = () if stream.layout == "dense" else stream.shape
            return stream.nnz * (2 + sum(max(2, len(str(size)) - 1) for size in indices[1:]))
        indexed = {"dense": (), "coo": stream.shape}.get(stream.layout, stream.shape[-1:])
        return stream.nnz * (stream.dtype.itemsize + sum(index_dtype(x).itemsize for x in indexed))

    def stream(self, storage: Storage, value: Value) -> Stream:
        """Whatever has to be computed before the first byte is written is computed here."""
        is_large = value.tensor is None
        if is_large and self.is_preview:
            try:
                storage.in_memory(value)
            except TooLarge as refusal:
                raise NoRoom(f"{refusal}; with -o, it is written block by block") from None
        elif is_large:
            self._check_room(delivery.least_bytes(value) // TEXT_SHARE, "the result")
        nnz = delivery.count_entries(storage, value)
        layout, shape = self._layout_for(self.spec, nnz), self.spec.shape
        stream = Stream(shape, value.spec.dtype, nnz, layout, (), delivery.is_all_true(value))
        if layout != "coo" and layout != "dense":
            rows = value.spec._replace(nnz=0).cells // max(1, value.spec.shape[-1])
            cpu.require(8 * rows, f"the pointer array for {rows:,} rows")
        if is_large:
            self._check_room(self._least_bytes(stream), f"a result of {nnz:,} entries")
        if self.out.settled_format.is_text and not self.is_preview:  # any layout prints the same
            blocks = delivery.blocks_in(storage, value, None)
        else:
            blocks = delivery.blocks_in(storage, value, "csr" if layout == "csc" else layout)
        if self.is_turned and layout == "dense":
            blocks = (permute(block, tuple(range(len(shape)))[::-1]) for block in blocks)
        return stream._replace(blocks=blocks, labels=self.labels)

    def _write_guarded(self, stream: Stream, drafts: Drafts) -> None:
        """So that a spreadsheet runs no label as a formula."""
        format = self.out.settled_format
        if self.has_exact_labels or not (stream.labels and format.is_table and format.is_text):
            return self.out.write(stream, drafts)
        from spcli.formats.tables.formulas import Guard

        guard = Guard()
        self.out.write(stream._replace(labels=guard.labels(stream.labels)), drafts)
        if guard.count:
            note(f"{self.out.name}: {guard.report()}")

    def write(self, stream: Stream, drafts: Drafts) -> dict[str, Any]:
        """Gives the facts for a report."""
        facts = {"shape": stream.shape, "dtype": stream.dtype.name, "nnz": stream.nnz}
        facts |= {"name": self.out.name, "layout": stream.layout}
        if self.out.descriptor is not None and os.isatty(self.out.descriptor):
            progress.finish()
        if self.is_preview and (stream.shape or self.out.format is not NUMBER_FORMAT):
            from spcli.commands.output.preview import preview

            answer(preview(next(iter(stream.blocks)), stream.nnz, show_tensor(facts), self.labels))
        else:
            self._write_guarded(stream, drafts)
            if self.loss:
                note(f"{self.out.name}: {self.loss}")
        return facts
