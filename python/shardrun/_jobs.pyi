# Made by: python -c "from shardrun._declarations import stub; print(stub())"
from collections.abc import Iterable
from os import PathLike
from typing import Any, Literal

from ._result import Result

__all__ = [
    "search",
    "SearchResult",
    "tones",
    "TonesResult",
    "beat",
    "BeatResult",
    "gaussian",
    "GaussianResult",
    "cholesky",
    "CholeskyResult",
    "agents",
    "AgentsResult",
    "bincount",
    "BincountResult",
    "reduce",
    "ReduceResult",
    "filter",
    "FilterResult",
    "limber",
    "LimberResult",
]

class SearchResult(Result):
    indices: Any
    scores: Any
    offsets: Any
    ids: Any
    first: Any
    second: Any
    groups: Any

def search(
    gallery: object = None,
    *,
    index: str | PathLike[str] | None = None,
    queries: object = None,
    self: bool = False,
    metric: Literal["dot", "cosine", "l2"] = "dot",
    top: int | None = None,
    threshold: float | None = None,
    pairs: bool = False,
    allow: object = None,
    allow_ids: object = None,
    labels: object = None,
    query_labels: object = None,
    method: Literal["auto", "scan", "screen"] = "auto",
) -> SearchResult:
    """Exact similarity search: each query's best matches in a gallery of vectors.

    Args:
      gallery: The vectors to search, one in each row, [N, D]
      index: Search this saved index in place of gallery
      queries: The vectors to find matches for, [Q, D] or [D]
      self: Use every gallery row as a query; a row does not match itself
      metric: Score by dot product, cosine similarity or Euclidean distance; a saved index
        has its own
      top: Keep each query's K best matches (default: 10, unless threshold is given)
      threshold: Keep matches that score at least T (l2: at most T)
      pairs: With self and threshold: list each matching pair once, and the groups that they
        connect
      allow: 1 for each row that may match and 0 for the others, [N]
      allow_ids: The ids of the rows that may match
      labels: An integer label for each gallery row, [N]; see query_labels
      query_labels: A label for each query, [Q]; it then matches only the rows with that
        label
      method: scan reads every row, and screen first rules out most with a compressed copy;
        only the speed differs

    Returns:
      indices: The matches' ids (by default, row numbers), best first: [Q, K] padded with
        -1, or one flat list for threshold without top
      scores: Their scores, padded with NaN
      offsets: For that flat list: where each query's matches start, [Q + 1]
      ids: With self, for a saved index or rows with their own ids: the id of each row
      first: With pairs: the lower id of each pair
      second: With pairs: the higher id of each pair
      groups: With pairs: the lowest id in each row's connected group, [N]
    """

class TonesResult(Result):
    signal: Any
    freqs: Any
    amps: Any
    phases: Any

def tones(
    freqs: object = None,
    *,
    amps: object = None,
    phases: object = None,
    times: object,
    delays: object = None,
    mask: object = None,
    count: int | None = None,
    seed: int | None = None,
    tol: float = 1e-08,
    split: Literal["auto", "tones", "times"] = "auto",
    method: Literal["auto", "direct", "lattice", "rows", "scattered"] = "auto",
) -> TonesResult:
    """A sum of sinusoids, such as oscillator phase noise, at any times.

    Args:
      freqs: The tones' frequencies f in Hz, [F]
      amps: The amplitudes M, where a tone is 2 M cos(2 pi f t + phase): [F], or [B, F] for
        B realisations
      phases: The phases in radians, [F] or [B, F] (default: 0)
      times: The sample times in seconds, in any shape and order, evenly spaced or not
      delays: Compute signal(t) - signal(t - delay) for T delays in seconds: [T], or [T, R]
        if they differ among the R rows of times
      mask: In place of freqs, amps and phases: draw noise from a data sheet's table, with
        rows of offset (Hz) and phase noise (dBc/Hz)
      count: With mask: the number of tones, log-spaced (default: enough for the noise to be
        Gaussian)
      seed: With mask: the seed of the random phases (default: 0)
      tol: The error allowed in the sum of tones, relative to the sum of their amplitudes
      split: Whether the ranks divide the tones or the times among them
      method: The algorithm: direct adds up cosines, and the others use FFTs; auto picks the
        fastest

    Returns:
      signal: The sum at each time, in the shape of times; realisations and then delays add
        leading axes
      freqs: With mask: the tones' frequencies
      amps: With mask: their amplitudes
      phases: With mask: their phases
    """

class BeatResult(Result):
    beat: Any
    freqs: Any
    amps: Any
    phases: Any

def beat(
    times: object,
    delays: object,
    *,
    gains: object = None,
    carrier: float,
    slope: float,
    freqs: object = None,
    amps: object = None,
    phases: object = None,
    mask: object = None,
    count: int | None = None,
    seed: int | None = None,
    tol: float = 1e-08,
    split: Literal["auto", "targets", "times"] = "auto",
) -> BeatResult:
    """An FMCW radar's beat signal from many targets, with phase noise.

    Args:
      times: The sample times in seconds, [R, C] for R chirps of C samples
      delays: Each target's round-trip time in seconds: [T], or [T, R] if it changes from
        chirp to chirp
      gains: Each target's amplitude, real or complex, [T] (default: 1)
      carrier: The frequency at the start of a chirp
      slope: How fast the frequency rises during a chirp
      freqs: The tones' frequencies f in Hz, [F]
      amps: The amplitudes M, where a tone is 2 M cos(2 pi f t + phase): [F], or [B, F] for
        B realisations
      phases: The phases in radians, [F] or [B, F] (default: 0)
      mask: In place of freqs, amps and phases: draw noise from a data sheet's table, with
        rows of offset (Hz) and phase noise (dBc/Hz)
      count: With mask: the number of tones, log-spaced (default: enough for the noise to be
        Gaussian)
      seed: With mask: the seed of the random phases (default: 0)
      tol: The error allowed in the sum of tones, relative to the sum of their amplitudes
      split: Whether the ranks divide the targets or the times among them

    Returns:
      beat: The complex beat signal, in the shape of times; realisations add a leading axis
      freqs: With mask: the tones' frequencies
      amps: With mask: their amplitudes
      phases: With mask: their phases
    """

class GaussianResult(Result):
    loglik: Any
    posterior: Any
    logdensity: Any
    label: Any
    ranks: Any
    weights: Any
    means: Any
    covariances: Any
    variances: Any
    history: Any

def gaussian(
    data: object,
    means: object,
    *,
    covariances: object = None,
    variances: object = None,
    weights: object = None,
    outputs: str | list[str] = "loglik,posterior,logdensity,label",
    precision: Literal["single", "double"] | None = None,
    scale: object = None,
    allow_singular: bool = False,
    off_support: Literal["exclude", "ignore"] | None = None,
    fit: int | None = None,
    regularize: float | None = None,
) -> GaussianResult:
    """Densities and posteriors of many points under a Gaussian mixture, or an EM fit.

    Args:
      data: The points, [N, D]; further leading axes are kept in the outputs
      means: The means of the K components, [K, D]
      covariances: Their covariances: [K, D, D], one [D, D] for all, or [T, K, D, D] to
        score T models at once
      variances: In place of covariances: diagonal ones, [K, D] or [T, K, D], or spherical
        ones, [K]
      weights: The components' weights, [K] (default: equal)
      outputs: The outputs to compute
      precision: The precision of the outputs (default: single if the data is float32 or
        narrower)
      scale: A number or [D]: use (x - mean) * S in place of x - mean
      allow_singular: Take a singular covariance's pseudo-inverse in place of refusing it,
        and write the output ranks
      off_support: For a point outside the subspace that a singular covariance spans:
        exclude gives a log density of -inf, and ignore projects it onto the subspace
        (default: exclude)
      fit: Fit the mixture to the data by this many steps of expectation-maximisation, from
        the given model
      regularize: What fit adds to each variance (default: 1e-6)

    Returns:
      loglik: Each component's log density, without its weight, [N, K]
      posterior: Each component's probability, given the point, [N, K]
      logdensity: The mixture's log density, [N]
      label: The likeliest component, [N]
      ranks: With allow_singular: the covariances' ranks, [K]
      weights: With fit: the fitted weights, [K]
      means: With fit: the fitted means, [K, D]
      covariances: With fit: the fitted covariances, in the shape that was given
      variances: With fit: the fitted variances, in the shape that was given
      history: With fit: the mean log density before each step, [STEPS]
    """

class CholeskyResult(Result):
    factor: Any
    logdet: Any
    solution: Any

def cholesky(
    matrices: object,
    *,
    rhs: object = None,
) -> CholeskyResult:
    """Factorise a batch of symmetric positive definite matrices, and solve with them.

    Args:
      matrices: The matrices: [B, D, D], where B may be several axes, or one [D, D]
      rhs: Solve A x = rhs for these right-hand sides: [B, D] or [B, D, M]; for one matrix,
        [D] or [D, M]

    Returns:
      factor: The lower triangular factors
      logdet: The logarithms of the determinants
      solution: With rhs: the solutions x, in its shape
    """

class AgentsResult(Result):
    theta: Any
    order: Any
    history: Any

def agents(
    theta: object,
    confidence: object,
    *,
    always: object = None,
    update: object = None,
    index_base: Literal[0, 1] | None = None,
    probability: float = 0.5,
    steps: int = 1,
    first_step: int = 0,
    seed: int = 0,
    distance: Literal["absolute", "circular"] = "absolute",
    history: bool = False,
) -> AgentsResult:
    """Opinion dynamics: each agent takes a weighted circular mean of a random set of others.

    Args:
      theta: Each agent's opinion, as an angle in radians, [N]
      confidence: Each agent's confidence C, at most 1: [N] or one number; it weights
        another's opinion by exp(-distance / (1 - C))
      always: 1 for each agent that everyone is always linked to, and 0 for the others, [N]
      update: The indices of the agents whose opinions may change; it needs index_base
        (default: all)
      index_base: Whether the indices in update count from 0 or 1
      probability: The probability of each link; links are drawn afresh at each step
      steps: The number of steps
      first_step: To continue an earlier run with the same random sequence: the steps that
        it took
      seed: The seed of the random links
      distance: The distance between two angles: their absolute difference, or the shorter
        way round the circle
      history: Also write the angles after every step

    Returns:
      theta: The angles after the last step, [N]
      order: The order parameter at the start and after each step
      history: With history: the angles at the start and after each step
    """

class BincountResult(Result):
    counts: Any

def bincount(
    values: object,
    *,
    weights: object = None,
    minlength: int = 0,
    max_bins: int = 268435456,
) -> BincountResult:
    """Count how often each whole number occurs, or add up its weights.

    Args:
      values: The integers to count, 0 or more, [N]
      weights: A weight for each value, [N]; a bin then sums weights in place of counting
      minlength: The least number of bins
      max_bins: Refuse a value that would need more bins

    Returns:
      counts: Each bin's count, or the sum of its weights
    """

class ReduceResult(Result):
    sum: Any
    mean: Any
    var: Any
    min: Any
    max: Any
    argmin: Any
    argmax: Any

def reduce(
    values: object,
    *,
    axis: Literal[0] | None = None,
    skip_nan: bool = False,
) -> ReduceResult:
    """The sum, mean, variance and extremes of an array, in one pass.

    Args:
      values: The numbers to summarise, in any shape
      axis: Reduce over the first axis only (default: over all elements)
      skip_nan: Ignore NaN values, which otherwise make the results NaN

    Returns:
      sum: The sum
      mean: The mean
      var: The population variance
      min: The least value
      max: The greatest value
      argmin: The index of the first least value
      argmax: The index of the first greatest value
    """

class FilterResult(Result):
    rows: Any

def filter(
    column: object = None,
    *,
    table: object = None,
    where: str | Iterable[str],
) -> FilterResult:
    """Keep, in order, the rows of a table that meet every condition.

    Args:
      column: A named column, [N]; repeat the option for each
      table: Take all the columns of a file, such as CSV with a header, Parquet, .npz or
        HDF5
      where: A condition such as 'w>0.5': a column, one of == != < <= > >=, and a number;
        repeat the option for each

    Returns:
      rows: The numbers of the kept rows; each column is an output too, under its own name
    """

class LimberResult(Result):
    cl: Any

def limber(
    chi: object,
    *,
    transverse: object = None,
    windows: object,
    wavenumbers: object,
    power: object,
    power_chi: object = None,
    ells: object,
    noise: object = None,
    outside: Literal["zero", "extrapolate"] | None = None,
) -> LimberResult:
    """Angular power spectra of every pair of windows, in the Limber approximation.

    Args:
      chi: The comoving distances to integrate over, increasing and not negative, [Z]
      transverse: The transverse comoving distances, for curved space, [Z] (default: chi)
      windows: The window functions, per unit chi, [W, Z]
      wavenumbers: The wavenumbers k of power, increasing, in the inverse of chi's unit, [K]
      power: The power spectrum P at each chi and k, above 0, [Z, K]. For several
        cosmologies, give a leading axis to any input but wavenumbers and ells
      power_chi: If P is tabulated at other distances than chi: those, [Y]; power is then
        [Y, K]
      ells: The multipoles, [L]
      noise: The noise to add to each window's auto-spectrum: [W] or one number
      outside: Take P outside the tabulated k as zero, or as a power law (default: zero, but
        stop if a power law would change the spectra)

    Returns:
      cl: The spectra: [L, W, W], or [B, L, W, W] for B cosmologies
    """
