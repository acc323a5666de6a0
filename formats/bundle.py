"""The files in a zip or tar archive, each in any format. Nothing is extracted to a path."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

from spcli.formats.blame import blamed
from spcli.formats.reading import open_source, split_at_colon
from spcli.formats.registry import TENSOR_SUFFIXES
from spcli.formats.source import Source, suffix_of
from spcli.formats.stored import Contents, Stored, sole
from spcli.kernels.errors import Refusal

DEEPEST_NESTING = 4


def is_named_as_tensor(path: str) -> bool:
    """Files are listed by their names, since looking into each would decompress them all."""
    return suffix_of(path) in TENSOR_SUFFIXES


def is_litter(path: str) -> bool:
    """Whether macOS or Windows added this file for its own use."""
    name = path.rpartition("/")[2]
    return name.startswith("._") or name in (".DS_Store", "Thumbs.db", "desktop.ini")


def contents(
    source: Source, entries: Mapping[str, Any], unpack: Callable[[Any], tuple[Any, int]]
) -> Contents:
    """`entries` has the archive's files by path. `unpack` gives one as a stream and its size."""
    if source.depth >= DEEPEST_NESTING:
        raise Refusal(f"archives are nested more than {DEEPEST_NESTING} deep")
    files = {str(PurePosixPath(path)): x for path, x in entries.items() if not is_litter(path)}
    names = [path for path in files if is_named_as_tensor(path)] or list(files)
    # The SuiteSparse collection's NAME/NAME.mtx, which has right-hand sides and more beside it
    main = [x.as_posix() for x in map(PurePosixPath, names) if x.name == f"{x.parent.name}.mtx"]

    def path_of(name: str) -> str | None:
        if (path := str(PurePosixPath(name))) in files:
            return path
        return sole([path for path in files if PurePosixPath(path).name == name])

    def open_member(member: str) -> Stored | None:
        name, inner = (member, "") if path_of(member) else split_at_colon(member, path_of)
        if (path := path_of(name)) is None:
            return None
        with blamed(name):
            file, size = unpack(files[path])
            stored = open_source(Source(file, path, size, source.depth + 1)).stored(inner)
        stored.member = member
        return stored

    def extras() -> Iterator[str]:
        return (path for path in files if not is_named_as_tensor(path))

    return Contents(names, open_member, sole(main or names), extras)
