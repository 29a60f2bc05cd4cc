"""gaussian's EM steps, beside scikit-learn's."""

import numpy as np
import pytest
import shardrun as sr
from sklearn.mixture import GaussianMixture
from support import assert_same, normal

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

KINDS = ["full", "tied", "diag", "spherical"]
CENTRES = 1.5 * normal(3, 4, seed=1, dtype=np.float64)
DATA = normal(2500, 4, dtype=np.float64) @ (np.eye(4) + 0.3) + CENTRES[np.arange(2500) % 3]
WEIGHTS = np.array([0.2, 0.3, 0.5])


def spreads_name(kind):
    return "covariances" if kind in ("full", "tied") else "variances"


def start(kind, means=CENTRES + 0.5):
    matrices = np.array([np.eye(4) * size + 0.2 for size in (1, 2, 3)])
    spreads = {
        "full": matrices,
        "tied": matrices[1],
        "diag": np.einsum("kii->ki", matrices),
        "spherical": matrices[:, 0, 0],
    }
    return {"weights": WEIGHTS, "means": means, spreads_name(kind): spreads[kind]}


def peer(data, kind, model, steps, regularize=1e-6):
    spreads = model[spreads_name(kind)]
    mixture = GaussianMixture(
        len(model["means"]),
        covariance_type=kind,
        tol=0,
        reg_covar=regularize,
        max_iter=steps,
        init_params="random",
        weights_init=model["weights"],
        means_init=model["means"],
        precisions_init=np.linalg.inv(spreads) if kind in ("full", "tied") else 1 / spreads,
    ).fit(data)
    return {
        "weights": mixture.weights_,
        "means": mixture.means_,
        spreads_name(kind): mixture.covariances_,
        "history": np.array(mixture.lower_bounds_),
    }


def assert_close(found, wanted, tolerance=1e-8):
    assert found.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(
            found[name], wanted[name], rtol=0, atol=tolerance, strict=True, err_msg=name
        )


@pytest.mark.parametrize("kind", KINDS)
def test_takes_the_same_steps(kind):
    model = start(kind)
    assert_close(sr.gaussian(DATA, **model, fit=12).outputs, peer(DATA, kind, model, 12))
    assert_close(
        sr.gaussian(DATA, **model, fit=2, regularize=0.25).outputs, peer(DATA, kind, model, 2, 0.25)
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("distance", [19, 1e3])
def test_a_component_loses_its_rows(kind, distance):
    means = CENTRES.copy()
    means[0] = [distance, 0, 0, 0]
    model = start(kind, means)
    for steps in (1, 3) if distance > 100 else (1,):
        found = sr.gaussian(DATA, **model, fit=steps)
        assert_close(found.outputs, peer(DATA, kind, model, steps))
        assert found.weights[0] < 1e-10
        assert "without rows: 1 of 3" in str(found.report)


@pytest.mark.parametrize("kind", KINDS)
def test_components_collapse_onto_single_rows(kind):
    data = 2.0 * np.array([[1, -1, 1, -1], [-1, -1, 1, 1], [1, 1, 1, 1]])
    model = start(kind, data)
    assert_close(sr.gaussian(data, **model, fit=3).outputs, peer(data, kind, model, 3))


@pytest.mark.parametrize("kind", KINDS)
def test_a_large_offset_only_moves_the_means(kind):
    offset = 2.0**24
    data, means = DATA + offset, CENTRES + offset
    found = sr.gaussian(data, **start(kind, means), fit=3).outputs
    found["means"] = found["means"] - offset
    assert_close(found, peer(data - offset, kind, start(kind, means - offset), 3))


def test_float32_rows():
    data = (DATA + 1000).astype(np.float32)
    model = start("full", CENTRES + 1000)
    wanted = peer(data.astype(np.float64), "full", model, 4)
    assert_close(sr.gaussian(data, **model, fit=4).outputs, wanted, 1e-5)
    assert_close(sr.gaussian(data, **model, fit=4, precision="double").outputs, wanted)


@pytest.mark.parametrize("kind", KINDS)
def test_goes_on_from_its_outputs(kind):
    whole = sr.gaussian(DATA, **start(kind), fit=5).outputs
    first = sr.gaussian(DATA, **start(kind), fit=2).outputs
    history = first.pop("history")
    rest = sr.gaussian(DATA, **first, fit=3).outputs
    assert_same(rest | {"history": np.concatenate([history, rest["history"]])}, whole)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_fits_several_models_at_once(kind):
    model, name = start(kind), spreads_name(kind)
    spreads = np.stack([model[name], 3 * model[name]])
    both = sr.gaussian(DATA, **(model | {name: spreads}), fit=3).outputs
    for index, own in enumerate(spreads):
        alone = sr.gaussian(DATA, **(model | {name: own}), fit=3).outputs
        assert_same({name: values[index] for name, values in both.items()}, alone)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fit": 0}, "--fit"),
        ({"fit": None, "regularize": 1}, "goes with --fit"),
        ({"regularize": -1}, "0 or more"),
        ({"scale": 2}, "does not take --scale"),
        ({"allow_singular": True}, "does not take --allow-singular"),
        ({"outputs": "label"}, "does not take --outputs"),
        ({"data": DATA[:0]}, "no rows"),
        ({"covariances": np.ones((3, 4, 4))}, "add to its diagonal$"),
        ({"data": DATA[:, [0, 1, 2, 2]], "regularize": 0}, "after step 1.*raise --regularize"),
    ],
)
def test_refuses(change, message):
    with pytest.raises(ValueError, match=message):
        sr.gaussian(**({"data": DATA, "fit": 1} | start("full") | change))


def test_a_tied_covariance_of_one_feature():
    data = DATA[:, :1]
    model = {"weights": WEIGHTS, "means": CENTRES[:, :1], "covariances": np.array([[2.0]])}
    found = sr.gaussian(data, **model, fit=3)
    wanted = peer(data, "tied", model, 3)
    assert_close({name: getattr(found, name) for name in wanted}, wanted)
