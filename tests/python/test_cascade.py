"""Each level of search's cascade gives a plain scan's bits, on data that suits or defeats it."""

import json

import numpy as np
import pytest
import shardrun as sr
from support import assert_same, normal, shardrun

DIMS = 96


def low_rank(rows):
    return normal(rows, 10) @ normal(10, DIMS, seed=1) + normal(rows, DIMS, seed=2) / 20


def sorted_by_similarity(rows):
    data = low_rank(rows)
    return data[np.argsort(data @ data[-1])]


DATA = {
    "low rank": low_rank,
    "isotropic": lambda rows: normal(rows, DIMS),
    "one dominant axis": lambda rows: normal(rows, DIMS) * np.float32([1e4] + [1] * (DIMS - 1)),
    "heavy tails": lambda rows: normal(rows, DIMS) ** 5,
    "all duplicates": lambda rows: np.tile(normal(1, DIMS), (rows, 1)),
    "sorted by similarity": sorted_by_similarity,
}
each_metric = pytest.mark.parametrize("metric", ["dot", "cosine", "l2"])
each_kind = pytest.mark.parametrize("kind", DATA)


def scan(gallery, queries, metric, **options):
    return sr.search(gallery, queries=queries, metric=metric, method="scan", **options).outputs


def details_of(folder, *words):
    shardrun("search", *words, "--backend", "cpu", "--out", folder / "out", "--overwrite")
    return json.loads((folder / "out/report.json").read_text())["per_rank"][0]["details"]


@each_metric
@each_kind
def test_planes(kind, metric, tmp_path):
    gallery = DATA[kind](9001)
    sr.Index(gallery, metric).save(tmp_path / "index")
    for queries in (gallery[-1:], gallery[::1500] + 0.01):
        wanted = scan(gallery, queries, metric, top=5)
        found = sr.Index.load(tmp_path / "index").search(queries, 5)
        assert_same(found, [wanted["scores"], wanted["indices"]])
        threshold = wanted["scores"][0, 2]
        wanted = scan(gallery, queries, metric, threshold=threshold)
        found = sr.Index.load(tmp_path / "index").range_search(queries, threshold)
        assert_same(found, [wanted[name] for name in ("offsets", "scores", "indices")])


def test_planes_deal_with_a_high_threshold(tmp_path):
    gallery = normal(8192, 256)
    sr.Index(gallery, "cosine").save(tmp_path / "index")
    np.save(tmp_path / "q.npy", gallery[7])
    words = ("--index", tmp_path / "index", "--queries", tmp_path / "q.npy", "--threshold", 0.9)
    details = details_of(tmp_path, *words)
    assert details["rows_by_planes_in_last_batch"] == 8192
    assert details["scored_in_last_batch"] < 20
    assert np.load(tmp_path / "out/indices.npy").tolist() == [7]


def test_planes_that_grow_between_calls():
    gallery = normal(70_000, 256)
    index = sr.Index(gallery, "cosine")
    for row in range(69_999, 0, -500):
        assert index.range_search(gallery[row], 0.9)[2].tolist() == [row]


@each_metric
@each_kind
def test_leading_axes(kind, metric, tmp_path):
    # Enough pairs for the axes to be looked for; the scan checks some of the last queries.
    gallery = DATA[kind](6000 if kind == "all duplicates" else 16_000)
    np.save(tmp_path / "g.npy", gallery)
    np.save(tmp_path / "q.npy", gallery[::2] + 0.01)
    words = ("--gallery", tmp_path / "g.npy", "--queries", tmp_path / "q.npy", "--metric", metric)
    details = details_of(tmp_path, *words, "--top", 3)
    if kind == "low rank":
        assert details["rotated_axes"] == 32
    wanted = scan(gallery, gallery[::2][-60:] + 0.01, metric, top=3)
    assert_same({name: np.load(tmp_path / f"out/{name}.npy")[-60:] for name in wanted}, wanted)


@each_metric
@each_kind
def test_many_queries_on_few_rows(kind, metric):
    data = DATA[kind](3000)
    for rows, top in ((1, 1), (37, 1), (300, 4)):
        for scale in (1, 1e-20, 1e20):
            gallery, queries = data[:rows], data.astype(np.float64) * scale
            found = sr.search(gallery=gallery, queries=queries, metric=metric, top=top).outputs
            wanted = scan(gallery, queries[::30], metric, top=top)
            assert_same({name: values[::30] for name, values in found.items()}, wanted)


@each_metric
@pytest.mark.parametrize("kind", ["low rank", "heavy tails"])
def test_each_pair_is_found_once(kind, metric):
    gallery = DATA[kind](4500)
    index = sr.Index(gallery, metric)
    threshold = np.median(index.search(gallery[:50], 3)[0][:, 2])
    offsets, scores, ids = index.range_search(gallery, threshold)
    rows = np.repeat(np.arange(len(gallery)), np.diff(offsets))
    others = rows != ids
    counts = np.bincount(rows[others], minlength=len(gallery))
    assert_same(
        index.range_search(None, threshold),
        [np.r_[0, np.cumsum(counts)], scores[others], ids[others]],
    )
    order = [i for i in np.lexsort((ids, rows)) if rows[i] < ids[i]]
    assert_same(index.pairs(threshold), [rows[order], ids[order], scores[order]])
