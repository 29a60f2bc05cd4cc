"""The check of search's results."""

import numpy as np
from harness import Array, Arrays, require

# A cosine of 0.8, between unit vectors.
THRESHOLDS = {"dot": 0.8, "cosine": 0.8, "l2": 0.4**0.5}


class Answers:
    """What some of the queries should find. With no `top`, the metric's threshold selects."""

    def __init__(self, merits: dict[int, Array], metric: str, top: int | None) -> None:
        """A query's merits are all its scores in float64, with distances negated."""
        self.merits = merits
        self.top = top
        self.sign = -1 if metric == "l2" else 1
        cut = self.sign * THRESHOLDS[metric]
        self.wanted = {
            query: -np.sort(-(np.partition(exact, -top)[-top:] if top else exact[exact >= cut]))
            for query, exact in merits.items()
        }

    def check(self, outputs: Arrays, label: str, slack: float = 0) -> None:
        """`slack` is the share of a query's largest score by which a float32 peer may be out."""
        for query, wanted in self.wanted.items():
            own = query if self.top else slice(*outputs["offsets"][query : query + 2])
            exact = self.merits[query][outputs["indices"][own]]
            room = slack * np.max(abs(wanted), initial=0)
            for found in (exact, self.sign * outputs["scores"][own]):
                matches = len(found) == len(wanted) and np.allclose(found, wanted, 1e-12, room)
                require(matches, f"{label}: query {query}")
