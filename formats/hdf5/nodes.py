"""Groups and datasets of an untrusted HDF5 file. Nothing here reaches another file."""

import math
import posixpath
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import h5py
import numpy as np

from spcli.formats.file_arrays import (
    FileArray,
)
from spcli.formats.seekable import Seekable
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.tensor import DType, Shape

DEFLATE, SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE
MOST_SOFT_LINKS = 16
SMALL = 1 << 20  # bytes
MOST_MADE_UP = 1 << 26  # bytes of a dense dataset of which parts were never written


def find(group: Any, path: str, links_left: int = MOST_SOFT_LINKS) -> Any:
    """The node at a path, or None. h5py's own look-up would follow links out of the file."""
    node = group.file if path.startswith("/") else group
    for name in (name for name in path.split("/") if name not in ("", ".")):
        link = node.get(name, getlink=True) if isinstance(node, h5py.Group) else None
        if link is None:
            return None
        if isinstance(link, h5py.HardLink):
            node = node[name]
        elif isinstance(link, h5py.SoftLink) and links_left:
            node = find(node, link.path, links_left - 1)
        else:
            cause = (
                "a loop of links" if isinstance(link, h5py.SoftLink) else "a link to another file"
            )
            raise Refusal(f"{posixpath.join(node.name, name)} is {cause}, which is not followed")
    return node


def has(node: Any, *names: str) -> bool:
    return isinstance(node, h5py.Group) and all(node.id.links.exists(x.encode()) for x in names)


def attribute(node: Any, name: str, default: Any = None) -> Any:
    """Text or numbers. Reading one whose type is damaged would crash libhdf5."""
    if name not in node.attrs:
        return default
    if (dtype := node.attrs.get_id(name).dtype).kind not in "biuf" and not h5py.check_string_dtype(
        dtype
    ):
        raise Refusal(f"the attribute '{name}' of {node.name} is neither text nor numbers")
    return node.attrs[name]


def text_attribute(node: Any, name: str) -> str:
    value = attribute(node, name, "")
    value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _address(node: Any) -> int:
    """The same by every link to it. A set of nodes would hide that their errors come from h5py."""
    return int(h5py.h5o.get_info(node.id).addr)


def walk(group: Any, enter: Callable[[Any], bool]) -> Iterator[tuple[str, Any]]:
    """Paths and nodes below a group, in the groups that `enter` accepts. A link gives None."""
    seen, pending = {_address(group)}, [("", group)]
    for prefix, parent in pending:
        for name in (name for name in parent if isinstance(name, str)):  # not UTF-8 otherwise
            node = (
                parent[name] if isinstance(parent.get(name, getlink=True), h5py.HardLink) else None
            )
            yield f"{prefix}{name}", node
            if isinstance(node, h5py.Group) and _address(node) not in seen and enter(node):
                seen.add(_address(node))
                pending.append((f"{prefix}{name}/", node))


def _has_overlapping_fields(dtype: DType) -> bool:
    """h5py widens a damaged number type in place, and libhdf5 then writes past the array."""
    fields = sorted((offset, own.itemsize) for own, offset, *_ in (dtype.fields or {}).values())
    return any(start + size > after for (start, size), (after, _) in pairwise(fields))


def _boxes(shape: Shape, first: int, last: int) -> Iterator[tuple[int | slice, ...]]:
    """The few rectangular selections that make up a range of cells in row-major order."""
    per_row = math.prod(shape[1:])
    while first < last:
        row, start = divmod(first, per_row)
        if not start and (rows := (last - first) // per_row):
            yield (slice(row, row + rows),)
            first += rows * per_row
        else:
            end = min(per_row, start + last - first)
            yield from ((row, *box) for box in _boxes(shape[1:], start, end))
            first += end - start


class Dataset(FileArray):
    def __init__(self, dataset: Any, content: Seekable) -> None:
        """`content` is the whole file."""
        self.check_is_inside(dataset)
        if dataset.shape is None or dataset.dtype.hasobject:
            raise Refusal(f"{dataset.name} does not hold numbers")
        if _has_overlapping_fields(dataset.dtype):
            raise Refusal(f"{dataset.name} is damaged: the fields of its type overlap")
        self.dataset, self.content = dataset, content
        self.shape, self.dtype = dataset.shape, dataset.dtype

    @staticmethod
    def check_is_inside(dataset: Any) -> None:
        if dataset.external or dataset.is_virtual:
            raise Refusal(f"{dataset.name} keeps its data in another file, which is not read")

    def check_filters(self) -> None:
        settings = self.dataset.id.get_create_plist()
        for code, *_, name in map(settings.get_filter, range(settings.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                import hdf5plugin  # noqa: F401  (registers Blosc, Zstandard, LZ4 and more)
            if not h5py.h5z.filter_avail(code):
                known_as = f" ({name.decode(errors='replace')})" if name else ""
                raise Refusal(f"{self.dataset.name} needs the HDF5 filter {code}{known_as}")

    def check_written(self) -> None:
        """HDF5 makes up the parts that were never written, however large."""
        dataset = self.dataset
        if dataset.chunks:
            grid = (-(-size // step) for size, step in zip(self.shape, dataset.chunks, strict=True))
            complete = dataset.id.get_num_chunks() >= math.prod(grid)
        else:
            complete = min(dataset.id.get_storage_size(), self.content.size) >= self.nbytes
        if not complete:
            raise Refusal(f"{dataset.name} declares {self.nbytes:,} bytes that the file lacks")

    def check(self) -> None:
        if self.nbytes > MOST_MADE_UP:
            self.check_written()

    def read(self) -> Array:
        dataset = self.dataset
        if self.nbytes > SMALL and self.is_plain() and (start := dataset.id.get_offset()):
            inside = start + self.nbytes <= self.content.size and dataset.id.get_storage_size()
            if inside and not start % self.dtype.itemsize:  # mapped, not copied
                return np.ndarray(self.shape, self.dtype, self.content.view(start, self.nbytes))
        self.check_filters()
        self.check()
        cpu.require(self.nbytes, dataset.name)
        if self.nbytes > SMALL and (inflated := self.inflated()) is not None:
            return inflated
        return np.asarray(dataset[()])

    def inflated(self) -> Array | None:
        """A flat, deflated dataset, on all threads. None for any other, which libhdf5 reads."""
        from isal import isal_zlib

        dataset, settings = self.dataset, self.dataset.id.get_create_plist()
        filters = [settings.get_filter(n)[0] for n in range(settings.get_nfilters())]
        if (
            len(self.shape) != 1
            or filters not in ([DEFLATE], [SHUFFLE, DEFLATE])
            or not self.is_plain()
        ):
            return None
        out, (length,), width = (
            np.empty(self.shape, self.dtype),
            dataset.chunks,
            self.dtype.itemsize,
        )
        if dataset.id.get_num_chunks() != -(-out.size // length):
            return None

        def inflate(first: int) -> bool:
            for at in range(first, min(first + batch, out.size), length):
                skipped, packed = dataset.id.read_direct_chunk((at,))
                if skipped:
                    return False
                raw = (inflater := isal_zlib.decompressobj()).decompress(packed, length * width + 1)
                if len(raw) != length * width or not inflater.eof:
                    raise Refusal(f"{dataset.name} is damaged: a chunk has the wrong size")
                target, cells = out[at : at + length].view(np.uint8), np.frombuffer(raw, np.uint8)
                if SHUFFLE not in filters:
                    target[:] = cells[: target.size]
                for byte in range(width * (SHUFFLE in filters)):
                    target[byte::width] = cells[byte * length :][: target.size // width]
            return True

        batch = length * (1 + SMALL // (length * width))
        return out if all(cpu.map(inflate, range(0, out.size, batch))) else None

    def is_plain(self) -> bool:
        """Whether the bytes in the file are the values as NumPy has them."""
        return self.dtype.kind in "iuf" and self.dataset.id.get_type() == h5py.h5t.py_create(
            self.dtype
        )

    @property
    def chunk_bytes(self) -> int:
        """For unpacking one chunk: as it is in the file, inflated, and unshuffled."""
        is_filtered = self.dataset.chunks and self.dataset.id.get_create_plist().get_nfilters()
        return 3 * math.prod(self.dataset.chunks) * self.dtype.itemsize if is_filtered else 0

    @property
    def reading_bytes(self) -> int:
        return self.nbytes + min(cpu.threads * self.chunk_bytes, 3 * self.nbytes)

    def part(self, first: int, last: int) -> Array:
        self.check_filters()
        cpu.claim(self.chunk_bytes, f"a chunk of {self.dataset.name}")
        if not self.shape:
            return self.read().ravel()[first:last]
        parts = [self.dataset[box].ravel() for box in _boxes(self.shape, first, last)]
        return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0, self.dtype), *parts])


def component(group: Any, name: str, content: Seekable) -> Dataset:
    """One of the arrays of a sparse tensor."""
    if not isinstance(node := find(group, name), h5py.Dataset):
        raise Refusal(f"it lacks the dataset {posixpath.join(group.name, name)}")
    dataset = Dataset(node, content)
    dataset.check_written()
    return dataset
