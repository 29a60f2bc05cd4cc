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
    """Exact similarity search in a sharded gallery.

    Args:
      gallery: The rows to search, [N,D]
      index: In place of a gallery: an index that was saved
      queries: [Q,D] or [D]
      self: Search the gallery against itself, leaving out each row's own index
      metric: The score; l2 is the distance. An index has its own
      top: Keep each query's best K (default: 10, unless threshold is given)
      threshold: Keep scores of at least T (l2: at most T)
      pairs: With self and threshold: give each pair once, and their groups
      allow: A mask [N] of the rows that may match
      allow_ids: The ids of the rows that may match
      labels: A whole number for each row, [N]
      query_labels: [Q]: a query matches only the rows with its label
      method: screen first builds a compact copy; the results are the same

    Returns:
      indices: The matches' ids, best first: [Q, K] padded with -1, or flat for a threshold
        alone
      scores: Their scores, padded with NaN
      offsets: For a threshold alone: where each query's matches start, [Q + 1]
      ids: For self, where ids are not the rows' numbers or with an index: each row's id
      first: For pairs: the lower id of each
      second: For pairs: the higher id of each
      groups: For pairs: the lowest id in each row's connected group, [N]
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
      freqs: Frequencies f in Hz, [F]
      amps: M in 2 M cos(2 pi f t + phase): [F], or [B,F] for B realisations
      phases: In radians, [F] or [B,F] (default: 0)
      times: In seconds; any shape, order and gaps
      delays: Give signal(t) - signal(t - delay) for each target: [T], or [T,R] for the
        times' R rows
      mask: Make the tones from rows of offset (Hz) and phase noise (dBc/Hz)
      count: The mask's tones, log-spaced (default: as many as Gaussian noise needs)
      seed: For the mask's phases (default: 0)
      tol: The error allowed, over the sum of the amplitudes
      split: What the ranks divide
      method: auto takes the cheapest

    Returns:
      signal: In the times' shape, after an axis of realisations and one of targets, if any
      freqs: With a mask: the tones' frequencies
      amps: With a mask: their amplitudes
      phases: With a mask: their phases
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
      times: In seconds, with a row for each chirp: [R,C]
      delays: Round trips in seconds: [T], or [T,R] if targets move
      gains: Real or complex, [T] (default: 1)
      carrier: The frequency at the start of a chirp
      slope: How fast the frequency rises
      freqs: Frequencies f in Hz, [F]
      amps: M in 2 M cos(2 pi f t + phase): [F], or [B,F] for B realisations
      phases: In radians, [F] or [B,F] (default: 0)
      mask: Make the tones from rows of offset (Hz) and phase noise (dBc/Hz)
      count: The mask's tones, log-spaced (default: as many as Gaussian noise needs)
      seed: For the mask's phases (default: 0)
      tol: The error allowed, over the sum of the amplitudes
      split: What the ranks divide

    Returns:
      beat: Complex, in the times' shape, after an axis of realisations, if any
      freqs: With a mask: the tones' frequencies
      amps: With a mask: their amplitudes
      phases: With a mask: their phases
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
    """Densities and posteriors of many vectors under a few Gaussians.

    Args:
      data: [N, D]; more leading axes carry through to the outputs
      means: [K, D]
      covariances: [K, D, D], [T, K, D, D] for T models, or one tied [D, D]
      variances: [K, D], [T, K, D] or spherical [K], in place of covariances
      weights: [K] (default: equal)
      outputs: The outputs to make
      precision: Default: single for float32 or narrower data
      scale: A number or [D]: use (x - mean) * S in place of x - mean
      allow_singular: Take a singular covariance's pseudo-inverse, and write ranks
      off_support: exclude, the default, gives -inf off a singular covariance's support;
        ignore projects onto it
      fit: Take this many EM steps from the given model, and write the fitted one
      regularize: What fit adds to each variance (default: 1e-6)

    Returns:
      loglik: Each component's log density, without its weight, [N, K]
      posterior: Each component's share of a row, [N, K]
      logdensity: The mixture's log density, [N]
      label: The likeliest component, [N]
      ranks: If singular covariances are allowed: their ranks, [K]
      weights: Of a fit: the weights, [K]
      means: Of a fit: the means, [K, D]
      covariances: Of a fit: the covariances, in the shape that was given
      variances: Of a fit: the variances, in the shape that was given
      history: Of a fit: the mean log density before each step, [STEPS]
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
      matrices: [B, D, D], with any leading axes, or one [D, D]
      rhs: Right-hand sides: [B, D] or [B, D, M]; for one matrix, [D] or [D, M]

    Returns:
      factor: The lower triangular factors
      logdet: The logarithms of the determinants
      solution: For the right-hand sides, in their shape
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
      theta: The angles in radians, [N]
      confidence: C, at most 1: a number or [N]; a weight is exp(-distance / (1 - C))
      always: A mask [N] of the agents that everyone is linked to
      update: The indices of the agents that update (default: all)
      index_base: What update calls the first agent
      probability: Of each link, drawn afresh at each step
      steps: Steps to take
      first_step: Continue an earlier run's draws from this step
      seed: For the links
      distance: circular goes the shorter way round
      history: Also write the angles after every step

    Returns:
      theta: The last angles, [N]
      order: The order parameter at the start and after each step
      history: If asked for: the angles at the start and after each step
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
      values: Whole numbers from 0, [N]
      weights: Add these in place of 1, [N]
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
      values: Numbers, in any shape
      axis: Reduce over the first axis only (default: over all elements)
      skip_nan: Leave NaN out, in place of letting it spread

    Returns:
      sum: The sum
      mean: The mean
      var: The population variance
      min: The least value
      max: The greatest value
      argmin: The first place of the least value
      argmax: The first place of the greatest value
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
      column: A column, [N]; repeat it for each
      table: Take every column of a text file with a header, or every array of a container
      where: A column, one of == != < <= > >=, and a number; repeat it for each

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
      chi: [Z]: increasing comoving distances, from 0 or more
      transverse: [Z]: transverse distances, for curved space (default: chi)
      windows: [W, Z], per unit chi
      wavenumbers: [K], increasing
      power: [Z, K], above 0; any input but k and l may have a leading axis of cosmologies
      power_chi: [Y]: the distances of a power table that is [Y, K]
      ells: [L]: multipoles
      noise: [W] or a number, added to the diagonal
      outside: P beyond the table (default: refuse if that matters)

    Returns:
      cl: The spectra, [L, W, W], after an axis of cosmologies, if any
    """
