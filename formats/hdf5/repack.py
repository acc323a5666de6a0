"""Copying an HDF5 file, without its dead space where that has grown large.

HDF5 forgets the room of a deleted member when the file is closed. Only a copy of the objects into a
new file wins it back. That moves them, so references, which are addresses, must be made anew.
"""

import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import h5py
import numpy as np
from h5py import h5a, h5o, h5p, h5r, h5s, h5t

from spcli.formats.hdf5.datasets import ALIGNMENT
from spcli.formats.hdf5.heaps import open_checked
from spcli.formats.source import Source
from spcli.formats.spool import replay
from spcli.kernels.errors import Refusal

MOST_GROWTH = 1.5  # the file's size over its content's, above which it is repacked
BYTES_PER_OBJECT = 1 << 12  # a generous guess at headers, indices and attributes


def _objects(file: Any) -> Iterator[tuple[bytes, Any]]:
    """The path and identifier of each group, dataset and named type, once."""
    paths = [b"/"]
    h5o.visit(file.id, paths.append)
    return ((path, h5o.open(file.id, path)) for path in paths)


def _content_bytes(file: Any) -> int:
    total: int = file.userblock_size
    for _, node in _objects(file):
        total += BYTES_PER_OBJECT
        if isinstance(node, h5py.h5d.DatasetID):
            total += node.get_storage_size()
    return total


def _tracks_order(group: Any) -> bool:
    return bool(group.id.get_create_plist().get_link_creation_order())


def _read_attribute(attribute: Any) -> tuple[Any, Any]:
    """Its values and their type in memory: the bytes as they are, unless they point elsewhere."""
    if attribute.dtype.hasobject:
        values, kind = np.zeros(attribute.shape, attribute.dtype), h5t.py_create(attribute.dtype)
    else:
        kind = attribute.get_type()
        values = np.zeros(attribute.shape, f"V{kind.get_size()}")
    attribute.read(values, mtype=kind)
    return values, kind


def _copy_objects(old: Any, new: Any) -> None:
    """One call copies everything, so that what has two names stays one object.

    It cannot copy onto the root. So it makes a group, whose links then move up.
    """
    staging = os.urandom(16).hex().encode()
    h5o.copy(old.id, b"/", new.id, staging)
    for name in old:
        raw_name = name if isinstance(name, bytes) else name.encode()
        settings = h5p.create(h5p.LINK_CREATE)
        settings.set_char_encoding(old.id.links.get_info(raw_name).cset)
        new.id.links.move(staging + b"/" + raw_name, new.id, raw_name, lcpl=settings)
    new.id.unlink(staging)
    if comment := old.id.get_comment(b"."):
        new.id.set_comment(b".", comment)
    for name in old.attrs:
        attribute = old.attrs.get_id(name)
        kind, space = attribute.get_type().copy(), attribute.get_space()
        copy = h5a.create(new["/"].id, attribute.name, kind, space)
        if attribute.shape is not None:
            copy.write(*_read_attribute(attribute))


class _References:
    """Makes the references in the copy lead to the copies of their objects."""

    def __init__(self, old: Any, new: Any) -> None:
        self.old, self.new = old, new
        self.paths = {h5o.get_info(node).addr: path for path, node in _objects(old)}

    def _translated(self, reference: Any) -> Any:
        try:
            path = self.paths[h5o.get_info(self.old[reference].id).addr]
        except (KeyError, ValueError, OSError):  # it is null, or its object was deleted
            return type(reference)()
        if isinstance(reference, h5py.RegionReference):
            region = h5r.get_region(reference, self.old.id)
            return h5r.create(self.new.id, path, h5r.DATASET_REGION, region)
        return h5r.create(self.new.id, path, h5r.OBJECT)

    def _translate(self, values: Any) -> None:
        """In place, also inside records and lists."""
        for field in values.dtype.names or ():
            self._translate(values[field])
        if values.dtype == object:
            for index, item in np.ndenumerate(values):
                if isinstance(item, h5py.Reference):
                    values[index] = self._translated(item)
                elif isinstance(item, np.ndarray):
                    self._translate(item)

    @staticmethod
    def _holds_any(stored: Any) -> bool:
        return bool(stored.get_type().detect_class(h5t.REFERENCE)) and stored.shape is not None

    def renew(self) -> None:
        for path, node in _objects(self.old):
            copy = h5o.open(self.new.id, path)
            for number in range(h5a.get_num_attrs(node)):
                if self._holds_any(attribute := h5a.open(node, index=number)):
                    values, kind = _read_attribute(attribute)
                    self._translate(values)
                    h5a.open(copy, attribute.name).write(values, kind)
            if isinstance(node, h5py.h5d.DatasetID) and self._holds_any(node):
                values, kind = np.zeros(node.shape, node.dtype), h5t.py_create(node.dtype)
                node.read(h5s.ALL, h5s.ALL, values, kind)
                self._translate(values)
                copy.write(h5s.ALL, h5s.ALL, values, kind)


def _repack(source: Source, raw: BinaryIO) -> bool:
    """Write a tight copy, if that is worth it and possible."""
    with open_checked(source) as old:
        has_link_to_root = h5o.get_info(old["/"].id).rc > 1  # which `_copy_objects` would break
        if has_link_to_root or source.size <= MOST_GROWTH * _content_bytes(old):
            return False
        user_block = source.seekable.view(0, old.userblock_size)
        settings = {"userblock_size": len(user_block), "track_order": _tracks_order(old["/"])}
        with h5py.File(raw, "w", **settings, **ALIGNMENT) as new:
            _copy_objects(old, new)
            _References(old, new).renew()
    raw.seek(0)
    raw.write(user_block)
    return True


def copy_file(path: str, raw: BinaryIO) -> None:
    """Into an empty, seekable file."""
    with open(path, "rb") as file:
        try:
            if _repack(Source.of_file(file, path), raw):
                return
        except (OSError, RuntimeError, TypeError, ValueError, KeyError, Refusal):
            # It holds something that h5py cannot copy, and keeping that matters more than room.
            raw.seek(0)
            raw.truncate()
        raw.writelines(replay(file))
