"""The recipes that go from names to names, on the samples, against pandas and anndata."""

import shutil

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.io
from conftest import SAMPLES
from labelled import frame_of
from test_recipes import commands_of

from spcli.bench import label_cases


@pytest.fixture
def recipe(shell, folder):
    shutil.copytree(SAMPLES, folder, dirs_exist_ok=True)
    return lambda title: shell(f"set -e\n{commands_of(title)}")


def cells_by_genes(day):
    def listed(name):
        return pd.read_csv(f"{day}/{name}.tsv.gz", sep="\t", header=None)[0].to_numpy()

    counts = scipy.io.mmread(f"{day}/matrix.mtx.gz", spmatrix=False).toarray().T
    return pd.DataFrame(counts, listed("barcodes"), listed("features"))


def grid(path, rows, columns, values="value", **settings):
    table = pd.read_csv(path, **settings)
    return table.pivot_table(values, rows, columns, "sum", fill_value=0).astype(float)


def test_from_a_10x_folder(recipe):
    recipe("From a 10x folder to AnnData")
    x = cells_by_genes("day1")
    x = x[(x > 0).sum(axis=1) >= 200]
    x = x.loc[:, (x > 0).sum() >= 3]
    got = ad.read_h5ad("cells.h5ad")
    assert 0 < got.n_obs < 40 and 0 < got.n_vars < 300
    expected = np.log1p(x.div(x.sum(axis=1), axis=0) * 1e4).astype(np.float32)
    pd.testing.assert_frame_equal(frame_of(got), expected)
    assert list(got.var.gene_symbols) == [f"GENE{int(name[4:])}" for name in got.var_names]


def test_merge_samples(recipe):
    recipe("Merge samples with different genes")
    days = {day: ad.AnnData(cells_by_genes(day)) for day in ("day1", "day2")}
    expected = ad.concat(days, join="outer", label="source", index_unique="-", fill_value=0)
    got = ad.read_h5ad("merged.h5ad")
    pd.testing.assert_frame_equal(frame_of(got), frame_of(expected))
    pd.testing.assert_frame_equal(got.obs, expected.obs)


def test_pseudobulk(recipe):
    recipe("Pseudobulk")
    kinds = pd.read_csv("cell_types.csv", index_col=0).cell_type
    expected = cells_by_genes("day1").groupby(kinds).sum()
    got = pd.read_csv("pseudobulk.csv", index_col=0)
    pd.testing.assert_frame_equal(got, expected, check_names=False)


def test_rank_the_nodes(recipe):
    recipe("Rank the nodes of an edge list")
    edges = np.loadtxt("links.txt", int) - 1
    links = np.zeros((39, 39))
    links[tuple(edges.T)] = 1
    links[links.sum(1) == 0] = 1
    steps = 0.85 * (links / links.sum(1, keepdims=True)).T
    expected = np.linalg.solve(np.eye(39) - steps, np.full(39, 0.15 / 39))
    got = pd.read_csv("rank.csv", index_col=0).value
    assert list(got.index) == list(range(1, 40))
    np.testing.assert_allclose(got, expected, rtol=1e-6)


def test_recommend(recipe):
    recipe("Recommend unseen items")
    ratings = grid("ratings.csv", "user", "item", "rating")
    units = ratings / np.sqrt((ratings**2).sum())
    scores = (ratings @ (units.T @ units)).where(ratings == 0)
    best = pd.read_csv("best.csv").set_index(["user", "item"]).value
    for user, own in scores.iterrows():
        pd.testing.assert_series_equal(
            best[user].sort_index(), own.nlargest(10).sort_index(), check_names=False
        )


def test_tf_idf(recipe):
    recipe("TF-IDF")
    counts = grid("words.tsv", "document", "word", "count", sep="\t")
    weights = counts * (np.log((1 + len(counts)) / (1 + (counts > 0).sum())) + 1)
    expected = weights.div(np.sqrt((weights**2).sum(axis=1)), axis=0)
    pd.testing.assert_frame_equal(grid("tfidf.csv", "document", "word"), expected)


def test_the_benchmark_times_these_recipes():
    assert commands_of("From a 10x folder to AnnData").strip() == label_cases.FILTER
    assert commands_of("Merge samples with different genes").strip() == label_cases.MERGE
