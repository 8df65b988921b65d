"""Beginning a run from a trained model's weights."""

from ipmf.errors import InputError
from ipmf.model import DIRECTIONS, Model
from ipmf.spaces.base import Space


def has_same_states(parent: Model, space: Space) -> bool:
    return getattr(parent.space, "scales", None) == getattr(space, "scales", None)


def copy_weights(model: Model, parent: Model, keep_moments: bool = False) -> None:
    """Copy the parent's weights that the model also has. Latent or condition weights it lacks are zero.

    With `keep_moments`, the model keeps its own preconditioning.
    """
    weights = model.weights()
    for name in (name for name in weights if name.endswith(".given")):
        weights[name].zero_()
    if model.codec and parent.codec:
        model.codec.load_state_dict(parent.codec.state_dict(), strict=False)
    for direction, module in zip(DIRECTIONS, parent.directions, strict=True):
        for name, tensor in module.state_dict(prefix=f"{direction}.").items():
            if name not in weights or (keep_moments and ".network." not in name):
                continue
            if tensor.shape != weights[name].shape:
                raise InputError(f"The init model's weights do not fit the network, beginning with {name}.")
            weights[name].copy_(tensor)
