"""Online bridge matching, after De Bortoli et al. 2024."""

from typing import Any

from ipmf.solvers.diffusion import DiffusionSolver


class OnlineSolver(DiffusionSolver):
    """One network learns both directions at once, from pairs that its moving average has just made."""

    online = True

    def defaults(self, images: bool) -> dict[str, Any]:
        # Every step pays for a simulation, and takes a batch for each direction.
        return {"batch_size": 32} if images else {"batch_size": 256, "simulation_steps": 8}
