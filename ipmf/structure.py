"""How much of a picture's layout another keeps, whatever their colours."""

from torch import Tensor
from torch.nn.functional import normalize


def structure(x: Tensor, y: Tensor) -> Tensor:
    """The correlation between two pictures' edge strengths, averaged over pairs: 1 if all stay in place."""
    return (edge_strengths(x) * edge_strengths(y)).sum(1).mean()


def edge_strengths(images: Tensor) -> Tensor:
    """Map pictures (n, c, h, w) to edge strengths: rows of zero mean and unit length, or 0 if edgeless."""
    grey = images.mean(1)
    squares = grey.diff(dim=1)[:, :, 1:].square() + grey.diff(dim=2)[:, 1:].square()
    strengths = (squares + 1e-12).sqrt().flatten(1)  # The root of zero has no gradient.
    return normalize(strengths - strengths.mean(1, keepdim=True), eps=1e-5)
