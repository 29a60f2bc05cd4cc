"""For scikit-learn's pipelines."""

from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.neighbors import KNeighborsTransformer
from sklearn.utils.validation import check_is_fitted, validate_data

from ._index import Index

__all__ = ["NeighborsTransformer"]


class NeighborsTransformer(KNeighborsTransformer):  # type: ignore[misc]
    """scikit-learn's KNeighborsTransformer, on shardrun's exact search.

    It searches dense data by the Euclidean or the cosine distance, and leaves other data and
    metrics to scikit-learn. Of equally near rows, the first is taken.
    """

    algorithm: str

    def fit(self, X: Any, y: object = None) -> Self:
        is_euclidean = self.metric in ("euclidean", "l2") or (
            self.metric == "minkowski" and self.p == 2
        )
        is_ours = (is_euclidean or self.metric == "cosine") and not (
            self.metric_params or issparse(X)
        )
        asked = self.algorithm
        # A tree would be built in vain.
        if is_ours and asked == "auto":
            self.algorithm = "brute"
        try:
            super().fit(X, y)
        finally:
            self.algorithm = asked
        is_ours = is_ours and not issparse(self._fit_X)
        self._index = Index(self._fit_X, "l2" if is_euclidean else "cosine") if is_ours else None
        return self

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        check_is_fitted(self)
        count = self.n_neighbors if n_neighbors is None else n_neighbors
        is_possible = isinstance(count, int | np.integer) and (
            0 < count <= self.n_samples_fit_ - (X is None)
        )
        if self._index is None or issparse(X) or not is_possible:
            return super().kneighbors(X, n_neighbors, return_distance)
        queries = None if X is None else validate_data(self, X, reset=False)
        scores, rows = self._index.search(queries, int(count))
        distances = scores
        if self.effective_metric_ == "cosine":
            dtype = np.result_type(self._fit_X, np.float32 if queries is None else queries)
            distances = np.clip(1 - scores, 0, 2).astype(dtype if dtype == np.float32 else float)
        return (distances, rows) if return_distance else rows
