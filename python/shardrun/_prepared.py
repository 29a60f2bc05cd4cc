"""Jobs that prepare once, for calls in a loop."""

from os import PathLike
from typing import Any, ClassVar, Literal, Self

import numpy as np

from . import _core
from ._session import Shard, current

# The arrays, and the other options.
_State = tuple[dict[str, Any], dict[str, Any]]


class _Prepared:
    """It owns copies of its arrays, and a pickle of it is prepared again from those."""

    _job: ClassVar[str]

    def __init__(self, arrays: dict[str, object], **options: object) -> None:
        self.__setstate__(({name: owned(name, array) for name, array in arrays.items()}, options))

    def __getstate__(self) -> _State:
        if any(isinstance(value, str | PathLike) for value in self._arrays.values()):
            raise TypeError("an object that reads files cannot be pickled, since they may change")
        return self._arrays, self._options

    def __setstate__(self, state: _State) -> None:
        self._arrays, self._options = state
        self._native = _core.Prepared(current(), _core.job(self._job), self._arrays | self._options)


def owned(name: str, value: object) -> object:
    """A file is not copied, since it may be larger than memory. Calls fail if it changes."""
    if value is None or isinstance(value, str | PathLike):
        return value
    if isinstance(value, Shard):
        with value._session:
            copied = Shard(value.rows)
            copied.rows = current().copy(name, value.rows)
            copied._name = name
            return copied
    return current().copy(name, value)


class Gaussian(_Prepared):
    """A mixture of Gaussians, with the options of `shardrun.gaussian`.

    Its precision is by default that of the means. Its methods take [N, D], or one vector.
    """

    _job = "gaussian"

    def __init__(
        self,
        means: object,
        covariances: object = None,
        *,
        variances: object = None,
        weights: object = None,
        scale: object = None,
        precision: Literal["single", "double"] | None = None,
        allow_singular: bool = False,
        off_support: Literal["exclude", "ignore"] | None = None,
    ) -> None:
        arrays = {"means": means, "covariances": covariances, "variances": variances}
        super().__init__(
            arrays | {"weights": weights, "scale": scale},
            precision=precision,
            allow_singular=allow_singular,
            off_support=off_support,
        )

    @classmethod
    def from_sklearn(cls, mixture: Any) -> Self:
        """From a fitted GaussianMixture, with any type of covariance."""
        if hasattr(mixture, "weight_concentration_"):
            raise ValueError("a BayesianGaussianMixture scores by other densities than its means'")
        means, spreads, weights = mixture.means_, mixture.covariances_, mixture.weights_
        if mixture.covariance_type in ("full", "tied"):
            shape = (*means.shape, means.shape[1])
            return cls(means, np.broadcast_to(spreads, shape), weights=weights)
        variances = np.broadcast_to(spreads.reshape(len(means), -1), means.shape)
        return cls(means, variances=variances, weights=weights)

    def loglik(self, data: object) -> Any:
        """Each component's log density, without its weight, as [N, K]."""
        return self._score(data, "loglik")

    def predict_proba(self, data: object) -> Any:
        """Each component's posterior, as [N, K]."""
        return self._score(data, "posterior")

    def score_samples(self, data: object) -> Any:
        """The mixture's log density, as [N]."""
        return self._score(data, "logdensity")

    def predict(self, data: object) -> Any:
        """The likeliest component, as [N]."""
        return self._score(data, "label")

    def _score(self, data: object, output: str) -> Any:
        return self._native.call({"data": data, "outputs": output})[output]


class Tones(_Prepared):
    """Sums of sinusoids at fixed times. `tol` is the error over the sum of the amplitudes."""

    _job = "tones"

    def __init__(self, times: object, tol: float | None = None) -> None:
        super().__init__({"times": times}, tol=tol)

    def evaluate(
        self, freqs: object, amps: object, phases: object = None, *, delays: object = None
    ) -> Any:
        """The sum of 2 * amps * cos(2 pi * freqs * t + phases), as `shardrun.tones` gives it."""
        options = {"freqs": freqs, "amps": amps, "phases": phases, "delays": delays}
        return self._native.call(options)["signal"]


class Limber(_Prepared):
    """Angular power spectra, for a fixed table of wavenumbers and fixed multipoles."""

    _job = "limber"

    def __init__(
        self,
        wavenumbers: object,
        ells: object,
        outside: Literal["zero", "extrapolate"] | None = None,
    ) -> None:
        super().__init__({"wavenumbers": wavenumbers, "ells": ells}, outside=outside)

    def evaluate(
        self,
        chi: object,
        windows: object,
        power: object,
        *,
        transverse: object = None,
        power_chi: object = None,
        noise: object = None,
    ) -> Any:
        """The spectra, [L, W, W], as `shardrun.limber` gives them."""
        options = {"chi": chi, "windows": windows, "power": power, "transverse": transverse}
        return self._native.call(options | {"power_chi": power_chi, "noise": noise})["cl"]
