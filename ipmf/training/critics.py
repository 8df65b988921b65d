"""The solver's critics, which a run keeps and a model file leaves out."""

from torch import Tensor, nn

from ipmf.hardware import placed
from ipmf.model import Model
from ipmf.nn.layers import conditioned
from ipmf.storage import tensor_file
from ipmf.training.runtime.seeding import reseed


def critics_for(model: Model, saved: dict[str, Tensor]) -> nn.ModuleList:
    """Build a critic for each direction. `saved` is the state of a run being resumed, or empty."""
    reseed(model.settings["seed"], "critics")
    space = model.bridge_space
    critics = nn.ModuleList(
        conditioned(model.solver.critic(space.shape, space.on_grid), model.condition_size) for _ in range(2)
    )
    if saved:
        critics.load_state_dict(tensor_file.below("critics", saved))
    return placed(critics, model.device)
