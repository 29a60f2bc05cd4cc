"""Beside scikit-learn."""

import numpy as np
import pytest
import shardrun as sr
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs
from sklearn.manifold import TSNE, Isomap
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.neighbors import KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

DATA = make_blobs(150, 5, centers=3, cluster_std=4, random_state=0)[0]
TRANSFORMERS = (sr.sklearn.NeighborsTransformer, KNeighborsTransformer)


def test_is_an_estimator():
    check_estimator(sr.sklearn.NeighborsTransformer())


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("metric", ["minkowski", "cosine", "manhattan"])
def test_makes_the_same_graph(metric, mode):
    ours, theirs = (make(metric=metric, mode=mode).fit(DATA) for make in TRANSFORMERS)
    assert (ours._index is None) == (metric == "manhattan")
    for graph_of in (
        lambda fitted: fitted.transform(DATA),
        lambda fitted: fitted.transform(DATA[:9] + 1),
        lambda fitted: fitted.kneighbors_graph(mode=mode),
    ):
        np.testing.assert_array_equal(graph_of(ours).indices, graph_of(theirs).indices)
        np.testing.assert_allclose(graph_of(ours).data, graph_of(theirs).data, atol=1e-12)


@pytest.mark.parametrize(
    "last",
    [
        DBSCAN(eps=6, metric="precomputed"),
        Isomap(n_neighbors=30, metric="precomputed"),
        TSNE(perplexity=9, metric="precomputed", init="random", max_iter=250, random_state=0),
    ],
)
def test_feeds_the_same_results(last):
    method = "fit_predict" if isinstance(last, DBSCAN) else "fit_transform"
    ours, theirs = (
        getattr(make_pipeline(make(n_neighbors=40), last), method)(DATA) for make in TRANSFORMERS
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-8)


@pytest.mark.parametrize("columns", [1, 3, 5])
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_takes_a_mixture(kind, columns):
    data = DATA[:, :columns]
    mixture = GaussianMixture(3, covariance_type=kind, random_state=0).fit(data)
    model = sr.Gaussian.from_sklearn(mixture)
    for name in ("predict", "predict_proba", "score_samples"):
        found, wanted = getattr(model, name)(data), getattr(mixture, name)(data)
        np.testing.assert_allclose(found, wanted, atol=1e-10, strict=True)


def test_refuses_a_bayesian_mixture():
    with pytest.raises(ValueError, match="Bayesian"):
        sr.Gaussian.from_sklearn(BayesianGaussianMixture().fit(DATA))
