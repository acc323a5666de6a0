"""The attributes by which AnnData tells what a group or a dataset is."""

from typing import Any

SECOND_VERSION = ("array", "categorical", "dataframe", "numeric-scalar", "string-array")
OURS = "spcli"  # on a table that spcli wrote: JSON, with its columns' names and its axis's role
MARKS = {"encoding-type", "encoding-version", "_index", "column-order", OURS}


def mark(node: Any, encoding: str) -> Any:
    version = "0.2.0" if encoding in SECOND_VERSION else "0.1.0"
    node.attrs.update({"encoding-type": encoding, "encoding-version": version})
    return node
