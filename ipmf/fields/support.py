"""The places at which all of a side's fields have one value, as outside a brain's mask."""

import numpy as np
import torch
from torch import Tensor, nn

from ipmf.data.arrays import chunks
from ipmf.data.samples import Table
from ipmf.tables.support import change_rates, is_evident


class Constants(nn.Module):
    """Gives those places their values in the outputs that arrive at the side."""

    is_constant: Tensor
    values: Tensor
    """Both are shaped like a sample."""

    def __init__(self, is_constant: Tensor, values: Tensor) -> None:
        super().__init__()
        self.register_buffer("is_constant", is_constant)
        self.register_buffer("values", values)

    @classmethod
    def of(cls, table: Table) -> "Constants":
        """Spikes are so rare that most places have none by chance. Then no place counts as constant."""
        first, changes = np.asarray(table.values[0], float), 0.0
        varies = np.zeros(first.size, bool)
        for _, chunk in chunks(table):
            varies |= (chunk != first.ravel()).any(0)
            changes += len(chunk) * change_rates(np.vstack([first.ravel(), chunk])).sum()
        is_kept = ~varies & is_evident(changes / len(table) / max(1, varies.sum()), len(table))
        is_kept = is_kept.reshape(first.shape)
        return cls(torch.tensor(is_kept), torch.tensor(np.where(is_kept, first, 0)).contiguous())

    def forward(self, x: Tensor) -> Tensor:
        return self.values.to(x).where(self.is_constant.to(x.device), x)
