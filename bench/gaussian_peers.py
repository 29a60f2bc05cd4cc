"""gaussian's peers. As a script, it is scikit-learn's whole process."""

import copy

import numpy as np
from harness import Array
from scipy.linalg import get_blas_funcs, solve_triangular
from scipy.special import softmax
from sklearn.mixture import GaussianMixture


def inverse_factors(covariances: Array) -> Array:
    unit = np.eye(covariances.shape[-1])
    return np.stack(
        [solve_triangular(f, unit, lower=True) for f in np.linalg.cholesky(covariances)]
    )


def mixture(means: Array, covariances: Array, dtype: np.dtype[np.generic]) -> GaussianMixture:
    model = GaussianMixture(len(means))
    model.weights_ = np.full(len(means), 1 / len(means), dtype)
    model.means_ = means.astype(dtype)
    model.precisions_cholesky_ = inverse_factors(covariances).transpose(0, 2, 1).astype(dtype)
    return model


def em_step(start: GaussianMixture, data: Array) -> dict[str, Array]:
    """The body of `fit`'s loop alone, without its initialisation and its last E step."""
    model = copy.copy(start)
    before, log_posteriors = model._e_step(data)
    model._m_step(data, log_posteriors)
    return {
        "weights": model.weights_,
        "means": model.means_,
        "covariances": model.covariances_,
        "history": np.array([before]),
    }


def blocked_trmm(data: Array, means: Array, inverses: Array) -> Array:
    """Posteriors, by a triangular product on each cache-sized block of rows."""
    trmm = get_blas_funcs("trmm", (data,))
    peaks = np.log(np.einsum("kii->ki", inverses)).sum(axis=1)
    length = max(2**19 // data.shape[1], 2048)
    loglik = np.empty((len(data), len(means)), data.dtype)
    for first in range(0, len(data), length):
        rows = slice(first, first + length)
        for k, (mean, inverse) in enumerate(zip(means, inverses, strict=True)):
            z = trmm(1, inverse.T, (data[rows] - mean).T, trans_a=1, overwrite_b=1)
            loglik[rows, k] = peaks[k] - np.einsum("dn,dn->n", z, z) / 2
    return np.asarray(softmax(loglik, axis=1))


if __name__ == "__main__":
    points = np.load("data.npy")
    fitted = mixture(np.load("means.npy"), np.load("covariances.npy"), points.dtype)
    np.save("peer.npy", fitted.predict_proba(points))
