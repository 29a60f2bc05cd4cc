"""A gallery that lasts and changes, against a plain model: a dict from ids to rows."""

import json
import pickle
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import shardrun as sr
from scipy.sparse import coo_array, csgraph
from support import assert_same, command, normal, shardrun

DIMS = 24


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, values):
    np.save(name, values)
    return f"{name}.npy"


def model_search(model, queries, metric, top):
    ids = np.array(sorted(model))
    gallery = np.array([model[key] for key in ids])
    found = sr.search(gallery=gallery, queries=queries, metric=metric, top=top, method="scan")
    return found.scores, np.where(found.indices < 0, -1, ids[found.indices])


def search_saved(*words, ranks=1, outputs=("scores", "indices")):
    shardrun("search", "--index", "index", *words, "--out", "out", "--overwrite", ranks=ranks)
    return [np.load(f"out/{name}.npy") for name in outputs]


def serve(*requests, words=(), ranks=1):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    replies = shardrun(
        "search", "--index", "index", "--queries", "-", *words, ranks=ranks, input=lines
    )
    return [json.loads(line) for line in replies.splitlines()]


@pytest.mark.parametrize(("seed", "metric"), list(enumerate(["dot", "cosine", "l2"])))
def test_random_changes(seed, metric):
    random = np.random.default_rng(seed)

    def draw(count):
        # Few values, for ties; and some rows are unlike those that the index was built on.
        scale, offset = random.choice([(1, 0), (1, 0), (1e6, 0), (1e-3, 50)])
        return (random.integers(-1, 2, (count, DIMS)) * scale + offset).astype(np.float32)

    model = dict(zip(random.permutation(5000)[:700].tolist(), draw(700), strict=True))
    index = sr.Index(np.array(list(model.values())), metric, ids=list(model))
    for step in range(40):
        action = random.choice(["add", "add", "remove", "remove", "reopen", "pickle"])
        if action == "add":
            rows = draw(random.choice([1, 70, 1200]))
            free = np.setdiff1d(np.arange(len(model) + 5000), list(model))
            ids = random.permutation(free)[: len(rows)] if step % 2 else None
            model.update(zip(index.add(rows, ids).tolist(), rows, strict=True))
        elif action == "remove":
            ids = random.permutation(list(model))[: random.integers(len(model) // 2)]
            index.remove(ids)
            model = {key: model[key] for key in model.keys() - set(ids)}
        elif action == "reopen":
            index.save("index")
            index = sr.Index.load("index")
        else:
            index = pickle.loads(pickle.dumps(index))
        assert sorted(index.ids) == sorted(model)
        queries = draw(random.choice([1, 20]))
        assert_same(index.search(queries, 6), model_search(model, queries, metric, 6))
        allowed = random.permutation(list(model))[: random.choice([4, 300])]
        few = {key: model[key] for key in allowed}
        assert_same(index.search(queries, 6, allow=allowed), model_search(few, queries, metric, 6))


def test_an_update_is_whole_or_absent_after_a_kill():
    random = np.random.default_rng(0)
    model = dict(enumerate(normal(1000, DIMS)))
    shardrun("index", "--gallery", saved("g", list(model.values())), "--out", "index")
    for step in range(8):
        rows, ids = normal(30_000, DIMS, seed=step + 1), np.arange(30_000) + 100_000 * (step + 1)
        gone = random.permutation(list(model))[:100]
        words = ("--add", saved("a", rows), "--ids", saved("i", ids), "--remove", saved("r", gone))
        (vectors,) = Path("index").glob("data-*/vectors")
        before = vectors.stat().st_mtime_ns
        with subprocess.Popen(command("index", "--update", "index", *words)) as update:
            while update.poll() is None and vectors.stat().st_mtime_ns == before:
                pass
            time.sleep(0.0005 * 2**step)
            update.kill() if step < 7 else update.wait()
        if len(sr.Index.load("index")) != len(model):
            model = {key: model[key] for key in model.keys() - set(gone)}
            model.update(zip(ids.tolist(), rows, strict=True))
        assert len(sr.Index.load("index")) == len(model)
        queries = rows[[0, -1]]
        found = search_saved("--queries", saved("q", queries), ranks=1 + step % 3)
        assert_same(found, model_search(model, queries, "dot", 10))
    assert len(model) > 30_000


def test_a_damaged_file_is_named():
    Path("names.txt").write_text("".join(f"row {row}\n" for row in range(128)))
    words = ("--gallery", saved("g", normal(128, 256)), "--ids", saved("i", np.arange(128)[::-1]))
    shardrun("index", *words, "--names", "names.txt", "--metric", "cosine", "--out", "whole")
    shardrun("index", "--update", "whole", "--remove", 3)
    requests = [{"queries": [1] * 256, "top": 200}, {"queries": [1] * 256, "threshold": 0.99}]
    requests += [{"queries": [1] * 256, "allow": list(range(4, 128))}]
    files = [path for path in Path("whole").rglob("*") if path.is_file() and path.stat().st_size]
    assert len(files) > 10
    for path in files:
        for is_cut in (True, False):
            # A search reads only the codes that it needs.
            if not is_cut and path.name.startswith("planes-4"):
                continue
            shutil.rmtree("index", ignore_errors=True)
            shutil.copytree("whole", "index")
            copy, content = "index" / path.relative_to("whole"), bytearray(path.read_bytes())
            content[len(content) // 2] ^= 1
            copy.write_bytes(content[: len(content) // 2] if is_cut else content)
            done = subprocess.run(
                command("search", "--index", "index", "--queries", "-"),
                input="".join(json.dumps(request) + "\n" for request in requests),
                capture_output=True,
                text=True,
            )
            assert path.stem in done.stderr + done.stdout, (path, is_cut)
            assert "damaged" in done.stderr + done.stdout


@pytest.mark.parametrize("ranks", [1, 2])
def test_requests(ranks):
    Path("names.txt").write_text("east\nnorth\n")
    words = ("--gallery", saved("g", np.eye(2)), "--names", "names.txt", "--out", "index")
    shardrun("index", *words)
    replies = serve(
        {"add": [[2, 2], [-1, 0]], "ids": [9, 5], "names": ["north-east", "west"]},
        {"queries": [1, 0], "top": 2.0},
        {"add": [0, 0], "ids": [9]},
        {"remove": [0]},
        {"queries": [[1, 0]], "threshold": -1, "allow": [0, 1, 5]},
        {"queries": [1, 0], "limit": 3},
        ranks=ranks,
    )
    assert replies[0] == {"ids": [9, 5], "size": 4}
    assert replies[1] == {"indices": [9, 0], "scores": [2, 1], "names": ["north-east", "east"]}
    assert "has that id" in replies[2]["error"]
    assert replies[3]["size"] == 3
    assert replies[4]["names"] == [["north", "west"]]
    assert "limit" in replies[5]["error"]
    pickle.loads(pickle.dumps(sr.Index.load("index"))).save("index")
    assert serve([1, 0])[0]["names"] == ["north-east", "north", "west"]
    wider = {"queries": [1, 0], "allow": [1, 9]}
    assert serve(wider, words=("--allow-ids", saved("i", [1, 5])))[0]["indices"] == [1]


@pytest.mark.parametrize("ranks", [1, 2])
def test_compacting_erases_the_removed_rows(ranks):
    gallery, ids = normal(300, DIMS), np.arange(300)[::-1] * 2
    Path("names.txt").write_text("".join(f"<{key}>\n" for key in ids))
    words = ("--gallery", saved("g", gallery), "--ids", saved("i", ids), "--names", "names.txt")
    shardrun("index", *words, "--metric", "l2", "--out", "index")
    shardrun("index", "--update", "index", "--remove", saved("r", ids[:100]))
    request = {"queries": gallery[::30].tolist()}
    before = serve(request)

    shardrun("index", "--update", "index", "--compact", ranks=ranks)
    assert serve(request) == before
    (data,) = Path("index").glob("data-*")
    assert (data / "vectors").read_bytes() == gallery[100:].tobytes()
    assert (data / "names").read_text() == "".join(f"<{key}>" for key in ids[100:])

    # With a change in the same update. The id of a row that was erased is not given out again.
    words = ("--remove", saved("r", ids[100:]), "--add", saved("a", gallery[0]), "--compact")
    shardrun("index", "--update", "index", *words, ranks=ranks)
    (data,) = Path("index").glob("data-*")
    assert (data / "vectors").read_bytes() == gallery[0].tobytes()
    assert sr.Index.load("index").ids.tolist() == [599]
    shardrun("index", "--update", "index", "--remove", 599, "--compact")
    assert serve({"add": gallery[0].tolist(), "names": ["new"]}) == [{"ids": [600], "size": 1}]


def test_compacting_loses_no_other_update():
    sr.Index(normal(20_000, DIMS)).save("index")
    changes = [("--compact",), ("--add", saved("a", normal(3, DIMS)))] * 4
    updates = [subprocess.Popen(command("index", "--update", "index", *each)) for each in changes]
    assert [update.wait() for update in updates] == [0] * len(changes)
    assert sr.Index.load("index").ids.tolist() == list(range(20_012))


def test_an_unclear_request_changes_nothing():
    sr.Index(np.eye(2)).save("index")
    lines = {
        '{"add": 3, "remove": [1]}': "send an array",
        '{"queries": 3}': "send an array",
        '{"remove": [0], "remove": [1]}': "twice",
        f'{{"remove": [{2**64 - 1}]}}': f"not {2**64 - 1}",
    }
    replies = shardrun("search", "--index", "index", "--queries", "-", input="\n".join(lines))
    for reply, words in zip(replies.splitlines(), lines.values(), strict=True):
        assert words in json.loads(reply)["error"]
    assert len(sr.Index.load("index")) == 2


def test_a_killed_writers_copy_goes_before_the_next_is_made():
    gallery = normal(100, DIMS)
    sr.Index(gallery).save("index")
    left = Path("index", "data-" + 16 * "0")
    left.mkdir()
    gallery[-1] = np.nan
    words = ("--gallery", saved("g", gallery), "--out", "index", "--overwrite")
    assert subprocess.run(command("index", *words), capture_output=True).returncode == 2
    assert not left.exists()
    assert sr.Index.load("index").search(gallery[0], 100)[1].min() == 0


def test_ground_truth_refuses_a_score_past_float32():
    far = saved("g", np.float32([[1e20], [-1e20]]))
    words = ("--gallery", far, "--self", "--metric", "l2", "--format", "ibin", "--out", "out")
    done = subprocess.run(command("search", *words), capture_output=True, text=True)
    assert "too large for ibin" in done.stderr
    assert not Path("out").exists()


def test_bad_ids_are_named_as_the_caller_named_them():
    with pytest.raises(ValueError, match=r"^ids, row 1 .* an earlier row has that id"):
        sr.Index(np.eye(2), ids=[7, 7])


def test_a_long_id_keeps_its_digits():
    sr.Index(np.eye(2), ids=[2**60, 2**60 + 1]).save("index")
    shardrun("index", "--update", "index", "--remove", 2**60 + 1)
    assert sr.Index.load("index").ids.tolist() == [2**60]


@pytest.mark.skipif(not shutil.which("on-simulator"), reason="this build has no CUDA")
@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ((65, 4), ("--method", "scan", "--top", 1, "--memory", 37212)),
        ((2112, 256), ("--method", "screen", "--threshold", 50, "--memory", "136K")),
    ],
)
def test_gpus_with_uneven_shards_take_the_same_batches(shape, words):
    gallery = normal(*shape)
    sr.Index(gallery, ids=np.arange(len(gallery)) + 1000).save("index")
    source = ("--gallery", saved("g", gallery)) if "screen" in words else ("--index", "index")
    asked = ("search", *source, "--queries", saved("q", gallery[:6]))
    on_gpus = command(*asked, *words, "--backend", "cuda", ranks=2)
    found = subprocess.run(["on-simulator", *on_gpus], capture_output=True, text=True, timeout=100)
    assert found.stdout == shardrun(*asked, *words[:-2]), found.stderr


def test_a_running_search_keeps_what_it_opened():
    gallery = normal(500, DIMS)
    sr.Index(gallery).save("index")
    index = sr.Index.load("index")
    shardrun("index", "--update", "index", "--add", saved("a", 9 * gallery), "--remove", 0)
    shardrun("index", "--gallery", saved("g", -gallery), "--out", "index", "--overwrite")
    assert_same(index.search(gallery[:3]), sr.Index(gallery).search(gallery[:3]))


@pytest.mark.parametrize("ranks", [1, 3])
def test_labels_pairs_and_ground_truth(ranks):
    gallery, ids = normal(3000, 4), np.random.default_rng(0).permutation(3000) * 3
    words = ("--gallery", saved("g", gallery), "--ids", saved("i", ids), "--metric", "l2")
    shardrun("index", *words, "--out", "index")
    asked = ("--queries", saved("q", gallery[:5]))

    words = ("--labels", saved("l", ids % 5), "--query-labels", saved("ql", np.arange(5)))
    scores, found = search_saved(*asked, *words, ranks=ranks)
    for label in range(5):
        model = {key: row for key, row in zip(ids, gallery, strict=True) if key % 5 == label}
        wanted = model_search(model, gallery[[label]], "l2", 10)
        assert_same([scores[[label]], found[[label]]], wanted)

    scores, found = search_saved(*asked)
    search_saved(*asked, "--format", "ibin", ranks=ranks, outputs=())
    wanted = np.uint32([5, 10]), found.astype(np.uint32), (scores**2).astype(np.float32)
    assert Path("out/ground_truth.ibin").read_bytes() == b"".join(map(bytes, wanted))

    shardrun("index", "--update", "index", "--remove", saved("r", ids[:1000]))
    gallery, ids = gallery[1000:].astype(np.float64), ids[1000:]
    words = ("--self", "--threshold", 0.4, "--pairs")
    first, second, groups = search_saved(*words, ranks=ranks, outputs=("first", "second", "groups"))
    close = np.linalg.norm(gallery[:, None] - gallery, axis=2) <= 0.4
    rows, others = np.nonzero(close & (ids[:, None] < ids))
    assert list(zip(first, second, strict=True)) == sorted(zip(ids[rows], ids[others], strict=True))
    assert np.load("out/ids.npy").tolist() == ids.tolist()
    parts = csgraph.connected_components(coo_array(close))[1]
    assert groups.tolist() == [ids[parts == part].min() for part in parts]


def test_bad_changes_leave_the_index_as_it_was():
    index = sr.Index(np.eye(3))
    for change, words in (
        (lambda: index.add([[1, 2]]), "have 2 values"),
        (lambda: index.add([[1, 2, 3], [1, np.nan, 3]]), "NaN"),
        (lambda: index.add(np.eye(3), [7, 8, 7]), "that id too"),
        (lambda: index.add([1, 2, 3], [-1]), "from 0"),
        (lambda: index.remove([1, 4]), "no row"),
        (lambda: index.remove({1}), "is a set"),
        (lambda: index.remove(np.uint64([2**64 - 1])), f"{2**64 - 1}.*below 2"),
        (lambda: sr.Index(np.eye(3, dtype="f4")).add([1e60, 0, 0]), "too large"),
        (lambda: sr.search(np.eye(2), self=True, names=["a", "b"]), "path of a file"),
    ):
        with pytest.raises(ValueError, match=words):
            change()
    assert index.search([3, 2, 1], 4)[1].tolist() == [[0, 1, 2, -1]]
    Path("mine.txt").write_text("not an index")
    with pytest.raises(ValueError, match="not part of an index"):
        index.save(".")
    assert list(Path().iterdir()) == [Path("mine.txt")]


def test_an_index_of_release_0_2_0_opens_whole():
    """It was made from the first 70 rows. An update then added the rest, and removed the id 996."""
    gallery = np.float32((np.arange(100)[:, None] * np.arange(1, 65) ** 2) % 101 - 50)
    ids = 999 - 3 * np.arange(100)
    model = {key: row for key, row in zip(ids, gallery, strict=True) if key != 996}
    shutil.copytree(Path(__file__).parent / "index-0.2.0", "index")

    index = sr.Index.load("index")
    assert index.ids.tolist() == list(model)
    for query in gallery[::9]:
        assert_same(index.search(query[None], 5), model_search(model, query[None], "l2", 5))
    assert serve({"queries": gallery[80].tolist(), "top": 1})[0]["names"] == ["row 80"]
    assert serve({"add": gallery[1].tolist()}) == [{"ids": [1000], "size": 100}]
