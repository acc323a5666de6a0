"""AnnData objects with every kind of annotation, and how they are compared."""

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp

read = ad.read_h5ad


def annotated(path, cells, genes, prefix="a", is_dense=False, drop=(), seed=0):
    """Writes it, and gives it as anndata reads it back."""
    rng = np.random.default_rng([seed, cells])
    values = rng.integers(1, 5, (cells, len(genes))) * (rng.random((cells, len(genes))) < 0.4)
    kinds = ["T", "B", "NK", "c10"] if prefix == "a" else ["T", "c9"]
    columns = {
        "kind": pd.Categorical(rng.choice(np.array([*kinds, None]), cells), kinds),
        "stage": pd.Categorical(rng.choice([3, 1, 2], cells), [3, 1, 2], ordered=True),
        "depth": rng.integers(5, size=cells, dtype=np.int32),
        "share": np.where(rng.random(cells) < 0.2, np.nan, rng.random(cells)).astype(np.float32),
        "alive": rng.random(cells) < 0.5,
        "batch": pd.array(rng.choice(np.array([1, 2, None]), cells), "Int16"),
        "note": [f"ü {prefix}{n}" for n in range(cells)],
    }
    obs = pd.DataFrame(columns, [f"{prefix}{n}" for n in range(cells)]).drop(columns=list(drop))
    var = pd.DataFrame({"symbol": [gene.upper() for gene in genes]}, genes)
    matrix = values.astype(float)
    ad.AnnData(matrix if is_dense else sp.csr_matrix(matrix), obs, var).write_h5ad(path)
    return read(path)


def frame_of(data):
    cells = data.X.toarray() if sp.issparse(data.X) else data.X
    return pd.DataFrame(cells, data.obs_names, data.var_names, copy=True)


def assert_equal(got, expected, order_of_columns=True):
    pd.testing.assert_frame_equal(frame_of(got), frame_of(expected))
    for ours, theirs in ((got.obs, expected.obs), (got.var, expected.var)):
        pd.testing.assert_frame_equal(ours, theirs, check_like=not order_of_columns)
