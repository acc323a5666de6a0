"""tar archives, in which the SuiteSparse Matrix Collection and GEO give out their files."""

import tarfile

from spcli.formats import bundle
from spcli.formats.source import Source
from spcli.formats.stored import Contents


def contents(source: Source) -> Contents:
    """Links are not followed."""
    source.seekable.file.seek(0)
    archive = tarfile.open(fileobj=source.seekable.file, mode="r:")  # noqa: SIM115
    entries = {entry.name: entry for entry in archive if entry.isfile()}
    return bundle.contents(source, entries, lambda entry: (archive.extractfile(entry), entry.size))
