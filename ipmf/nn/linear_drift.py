"""A linear term added to the drift of vectors, which is set by matching moments and not by gradients."""

import torch
from torch import Tensor, nn


class LinearDrift(nn.Module):
    """The drift `x @ matrix + shift`, given as the change that it makes to the predicted endpoint."""

    matrix: Tensor
    shift: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.zeros(size, size))
        self.register_buffer("shift", torch.zeros(size))

    def forward(self, x_t: Tensor, t: Tensor) -> Tensor:
        return ((1 - t[:, None]) * torch.addmm(self.shift, x_t.flatten(1), self.matrix)).view_as(x_t)
