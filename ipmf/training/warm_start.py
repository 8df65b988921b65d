"""Beginning a run from a trained model's weights."""

import hashlib

from ipmf.errors import InputError
from ipmf.model import DIRECTIONS, Model


def fingerprint(model: Model) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for tensor in model.weights().values():
        digest.update(tensor.cpu().double().numpy().tobytes())
    return f"weights with checksum {digest.hexdigest()}"


def copy_weights(model: Model, parent: Model, keep_moments: bool = False) -> None:
    """Copy what both have. A latent's weights stay at zero if the parent has none.

    With `keep_moments`, the model keeps its own preconditioning.
    """
    weights = model.weights()
    for direction, module in zip(DIRECTIONS, parent.directions, strict=True):
        for name, tensor in module.state_dict(prefix=f"{direction}.").items():
            if name not in weights or (keep_moments and ".network." not in name):
                continue
            if tensor.shape != weights[name].shape:
                raise InputError(f"The init model's weights do not fit the network, beginning with {name}.")
            weights[name].copy_(tensor)
