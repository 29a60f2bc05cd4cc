"""Compare limber with CCL on a realistic cosmology. It needs pyccl, and shardrun on the PATH."""

import tempfile
from pathlib import Path

import numpy as np
import pyccl as ccl
from harness import Bench

ELLS = np.geomspace(10, 3000, 30)


def worst_difference(bench: Bench, curvature: float, is_transverse: bool) -> float:
    """As a share of sqrt(C_ii C_jj)."""
    cosmology = ccl.Cosmology(
        Omega_c=0.26,
        Omega_b=0.049,
        Omega_k=curvature,
        h=0.68,
        n_s=0.965,
        sigma8=0.81,
        transfer_function="eisenstein_hu",
    )
    z = np.linspace(0.005, 3, 2397)
    a = 1 / (1 + z)
    counts = np.exp(-0.5 * ((z - np.array([[0.5], [0.7], [1.0], [1.4]])) / 0.1) ** 2)
    counts /= np.trapezoid(counts, z)[:, None]
    k = np.geomspace(1e-4, 200, 500)
    hubble = cosmology.h_over_h0(a) * cosmology["h"] / ccl.physical_constants.CLIGHT_HMPC
    inputs = {
        "chi": cosmology.comoving_radial_distance(a),
        "windows": counts * hubble,
        "wavenumbers": k,
        "power": cosmology.nonlin_matter_power(k, a),
        "ells": ELLS,
    }
    if is_transverse:
        inputs["transverse"] = cosmology.comoving_angular_distance(a)
    ours = bench.run(["limber", *bench.options(inputs)]).outputs["cl"]
    tracers = [
        ccl.NumberCountsTracer(cosmology, has_rsd=False, dndz=(z, n), bias=(z, np.ones_like(z)))
        for n in counts
    ]
    theirs = np.array([[ccl.angular_cl(cosmology, i, j, ELLS) for j in tracers] for i in tracers]).T
    sizes = np.sqrt(np.einsum("lii,ljj->lij", theirs, theirs))
    return float(np.max(np.abs(ours - theirs) / sizes))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for case in ((0.0, False), (0.05, False), (0.05, True)):
            worst = worst_difference(Bench(Path(folder), False, ""), *case)
            print(f"CCL {ccl.__version__}, (Omega_k, --transverse) = {case}: {worst:.1e}")
