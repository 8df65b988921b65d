"""The reference process dX = sqrt(epsilon) dW on [0, 1], pinned at both ends.

States have shape (n, ...). A time is a float, or a tensor that broadcasts against them (see
`per_sample`). `z` is standard normal noise of the states' shape.
"""

from torch import Tensor

Time = Tensor | float


def per_sample(t: Tensor, like: Tensor) -> Tensor:
    """Reshape `t` (n,) to broadcast against `like` (n, ...)."""
    return t.view(-1, *[1] * (like.ndim - 1))


def variance(t: Time, epsilon: Time) -> Time:
    """Of each coordinate of X_t, given both ends."""
    return epsilon * t * (1 - t)


def sample(x_0: Tensor, x_1: Tensor, t: Time, epsilon: Time, z: Tensor) -> Tensor:
    """X_t given X_0 and X_1."""
    return x_0.lerp(x_1, t) + variance(t, epsilon) ** 0.5 * z


def step(x_t: Tensor, x_1: Tensor, t: Time, u: Time, epsilon: float, z: Tensor) -> Tensor:
    """X_u given X_t and X_1, for t <= u <= 1 and t < 1."""
    return sample(x_t, x_1, (u - t) / (1 - t), epsilon * (1 - t), z)


def drift(x_t: Tensor, x_1: Tensor, t: Time) -> Tensor:
    """The pull on X_t towards X_1, for t < 1."""
    return (x_1 - x_t) / (1 - t)
