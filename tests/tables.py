"""What the tests of tables share: labelled results, read without spcli's own readers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp


def axis_table(path, axis):
    """The labels and annotations of an axis of an .npz, or None."""
    with np.load(path) as arrays:
        packed = arrays.get(f"spcli_labels_{axis}")
    return None if packed is None else pa.ipc.open_stream(packed.tobytes()).read_all()


def labels(path, axis):
    table = axis_table(path, axis)
    return None if table is None else table.column(0).to_pylist()


def entries(path):
    """The stored values, by their labels or indices."""
    tensor = sp.load_npz(path).tocoo()
    keys = [
        indices.tolist() if names is None else [names[x] for x in indices]
        for axis, indices in enumerate(tensor.coords)
        for names in [labels(path, axis)]
    ]
    return dict(zip(zip(*keys, strict=True), tensor.data.tolist(), strict=True))


def ratings(rng, count, users=30, items=12):
    """Sums of the ratings are exact in any order."""
    names = ["ann", "Zoë", "李", "007", "NA", "a longer name, with a comma", 'say "hi"', "x;y"]
    names = np.array([f"{names[n % len(names)]}{n // len(names) or ''}" for n in range(users)])
    return pd.DataFrame(
        {
            "user": rng.choice(names, count),
            "item": rng.integers(items, size=count) * 7,
            "rating": rng.integers(-9, 40, count) / 4,
        }
    )


def summed(frame):
    *axes, value = frame.columns
    sums = frame.astype(dict.fromkeys(axes, str)).groupby(axes)[value].sum()
    return sums.to_dict()
