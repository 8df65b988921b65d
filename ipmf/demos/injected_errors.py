"""Why IPMF exists: every fitted projection is a little wrong, and only IPMF mends both kinds of damage.

All three procedures run on Gaussians from the true bridge itself, so any error is the injected one.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.linalg import norm

from ipmf.demos.report import publish
from ipmf.evaluation import figures
from ipmf.exact import gaussian
from ipmf.exact.gaussian import Coupling, Gaussian

DIMENSION, EPSILON, FITS, ERROR = 16, 1.0, 200, 0.01
PROCEDURES = {
    # Whether pairs are joined by Brownian bridges again, and whether the directions alternate.
    "one-directional IMF": (True, False),
    "IPF": (False, True),
    "IPMF": (True, True),
}
FAULTS: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    "systematic": lambda _: -np.eye(DIMENSION),
    "random": lambda random: random.standard_normal((DIMENSION, DIMENSION)) / DIMENSION**0.5,
}


def misfit(coupling: Coupling, fault: np.ndarray) -> Coupling:
    """The coupling that a model gives whose gain is off by the factor I + `fault`."""
    gain, source = (np.eye(DIMENSION) + fault) @ coupling.gain, coupling.source
    covariance = gain @ source.covariance @ gain.T + coupling.conditional_covariance
    return Coupling(source, Gaussian(coupling.target.mean, covariance), source.covariance @ gain.T)


def errors(procedure: str, fault: str, size: float = ERROR) -> np.ndarray:
    """Relative errors of the target's covariance and of the optimality matrix, after every second fit."""
    reciprocal, alternating = PROCEDURES[procedure]
    ends = [Gaussian.random(DIMENSION, seed) for seed in (0, 1)]
    coupling, random, found = gaussian.bridge(ends[0], ends[1], EPSILON), np.random.default_rng(0), []
    for fit in range(FITS):
        origin = 1 if alternating and fit % 2 == 0 else 0
        view = coupling.reversed() if origin else coupling
        view = gaussian.markovian_projection(view, EPSILON) if reciprocal else view
        view = gaussian.ipf_projection(misfit(view, size * FAULTS[fault](random)), source=ends[origin])
        coupling = view.reversed() if origin else view
        if fit % 2:
            marginal = norm(coupling.target.covariance - ends[1].covariance) / norm(ends[1].covariance)
            found.append((marginal, norm(EPSILON * coupling.optimality - np.eye(DIMENSION)) / DIMENSION**0.5))
    return np.array(found)


def run(out: Path) -> str:
    figure, axes = figures.panels(len(FAULTS), 2, inches=4)
    rows = []
    for fault, panels in zip(FAULTS, axes, strict=True):
        for procedure, colour, style in zip(PROCEDURES, figures.PALETTE, figures.DASHES, strict=False):
            found = errors(procedure, fault)
            rows.append([fault, procedure, *map(float, found[-1])])
            for panel, curve, name in zip(panels, found.T, ("marginal", "optimality"), strict=True):
                panel.semilogy(range(2, FITS + 1, 2), curve, style, color=colour, label=procedure)
                panel.set(title=f"{name} error, {fault} fault", xlabel="fitted projections")
    axes[0, 0].legend(frameon=False)
    title = (
        f"Relative errors after {FITS} projections, each with its gain off by {ERROR:.0%} "
        f"(D = {DIMENSION}, epsilon = {EPSILON:g})."
    )
    return publish(out, title, ["fault", "procedure", "marginal error", "optimality error"], rows, figure)
