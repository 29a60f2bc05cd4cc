"""The jobs as functions, and the prepared objects."""

import inspect
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
import shardrun as sr
from shardrun import _core, _declarations
from support import HERE, SAMPLES, assert_same, call, normal, sample


def test_every_job_has_a_sample():
    assert list(SAMPLES) == _core.job_names()


@pytest.mark.parametrize("job", SAMPLES)
def test_gives_what_the_command_gives(job, tmp_path):
    arrays, options = sample(job)
    words = ["shardrun", job, "--quiet", "--out", tmp_path / "out"]
    paths = {name: tmp_path / f"{name}.npy" for name in arrays}
    for name, path in paths.items():
        np.save(path, arrays[name])
        words += ["--column", f"{name}={path}"] if job == "filter" else [f"--{name}", path]
    for name, values in options.items():
        for value in values if isinstance(values, list) else [values]:
            words += ["--" + name.replace("_", "-"), *([] if value is True else [str(value)])]
    subprocess.run(words, check=True)
    wanted = {path.stem: np.load(path) for path in (tmp_path / "out").glob("*.npy")}

    found = call(job, arrays, options)
    assert_same(found.outputs, wanted)
    assert_same(call(job, paths, options).outputs, wanted)
    assert found.report["job"] == job
    declared = {output.name for output in _core.job(job).outputs}
    assert wanted.keys() <= declared | (arrays.keys() if job == "filter" else set())


def test_results_have_attributes_and_can_be_pickled():
    found = pickle.loads(pickle.dumps(sr.search(np.eye(3), queries=[0, 2, 1], top=2)))
    assert found.indices.tolist() == [[1, 2]] and found.offsets is None
    assert found.report["inputs"]["gallery"]["shape"] == [3, 3]
    assert isinstance(sr.reduce([1, 2]).mean, float) and isinstance(found.indices[0, 0], np.int64)
    with pytest.raises(AttributeError, match="indices"):
        _ = found.nothing


@pytest.mark.parametrize(
    ("error", "words", "options"),
    [
        (ValueError, "row 0, column 1 .* NaN", {"queries": [0, np.nan]}),
        (ValueError, "--metric must be one of", {"self": True, "metric": "near"}),
        (ValueError, "--top needs a whole number", {"self": True, "top": 2.5}),
        (ValueError, "either --queries or --self", {}),
        (ValueError, "standard input", {"queries": "-"}),
        (ValueError, "absent.npy", {"queries": Path("absent.npy")}),
        (TypeError, "no option 'k'", {"k": 3}),
        (TypeError, "multiple values", {"gallery": [1]}),
    ],
)
def test_refuses_bad_input(error, words, options):
    with pytest.raises(error, match=words):
        sr.search(np.eye(2), **options)


def test_help_comes_from_the_declarations():
    assert "allow_singular: Take a singular" in sr.gaussian.__doc__
    assert inspect.signature(sr.agents).parameters["probability"].default == 0.5
    stub = (HERE.parents[1] / "python/shardrun/_jobs.pyi").read_text()
    assert stub == _declarations.stub() + "\n", "run the command on its first line"


@pytest.mark.parametrize("metric", ["dot", "cosine", "l2"])
def test_an_index_owns_its_gallery(metric):
    gallery, queries = normal(500, 8), normal(6, 8, seed=1)
    best = sr.search(gallery, queries=queries, metric=metric, top=3)
    near = sr.search(gallery, self=True, metric=metric, threshold=0.9)
    index = sr.Index(gallery, metric)
    gallery[:] = 0
    for each in (index, pickle.loads(pickle.dumps(index))):
        assert len(each) == 500
        assert_same(each.search(queries, top=3), (best.scores, best.indices))
        assert_same(each.range_search(None, 0.9), (near.offsets, near.scores, near.indices))


def test_the_other_objects_give_what_their_jobs_give():
    arrays, _ = sample("gaussian")
    wanted, data = sr.gaussian(**arrays, precision="double"), arrays.pop("data")
    model = pickle.loads(pickle.dumps(sr.Gaussian(**arrays, precision="double")))
    methods = (model.loglik, model.predict_proba, model.score_samples, model.predict)
    assert_same(
        [method(data) for method in methods],
        [wanted.loglik, wanted.posterior, wanted.logdensity, wanted.label],
    )
    assert model.predict(data[7]) == wanted.label[7]

    arrays, _ = sample("tones")
    wanted = sr.tones(**arrays).signal
    assert_same([sr.Tones(arrays.pop("times")).evaluate(**arrays)], [wanted])

    arrays, options = sample("limber")
    wanted = sr.limber(**arrays, **options).cl
    tables = sr.Limber(arrays.pop("wavenumbers"), arrays.pop("ells"), **options)
    assert_same([tables.evaluate(**arrays)], [wanted])
