"""Archives of Matrix Market files, as the SuiteSparse Matrix Collection gives them out."""

import tarfile
from pathlib import PurePosixPath
from typing import Any

from spcli.formats.mtx import MatrixMarket
from spcli.formats.reading import blamed
from spcli.formats.source import Source
from spcli.formats.stored import Contents, Stored, sole


def contents(source: Source) -> Contents:
    """The default is NAME/NAME.mtx. Nothing is extracted, and links are not followed."""
    source.file.seek(0)
    archive = tarfile.open(fileobj=source.file, mode="r:")  # noqa: SIM115
    files = {str(PurePosixPath(entry.name)): entry for entry in archive if entry.isfile()}
    paths = [path for path in map(PurePosixPath, files) if not path.name.startswith("._")]
    matrices = [path for path in paths if ".mtx" in path.suffixes[-2:]]
    main = [str(path) for path in matrices if path.name == f"{path.parent.name}.mtx"]

    def open_member(name: str) -> Stored | None:
        named = [own for own in files if name in (own, PurePosixPath(own).name)]
        if name not in files and len(named) != 1:
            return None
        entry = files.get(name) or files[named[0]]
        member: Any = archive.extractfile(entry)
        with blamed(name):
            stored = MatrixMarket(Source(member, name, min(entry.size, len(source.buffer))))
        stored.member = name
        return stored

    extras = (str(path) for path in paths if path not in matrices)
    names = list(map(str, matrices))
    return Contents(names, open_member, sole(main or names), lambda: extras)
