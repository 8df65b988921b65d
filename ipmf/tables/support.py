"""The support of one side: what is exactly true of all its real samples, and so must be of outputs."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from scipy.linalg import qr
from torch import Tensor, nn

from ipmf.nn.potential import MOST_NUMBERS
from ipmf.tables.summary import Bounds

_EVIDENCE = 5  # A fact counts if chance would have given at least so many exceptions to it.
_EXACT = 1e-5  # The most that an equation may be off, in standard deviations. It allows for float32.
_SCREENED = 128  # The rows that rule out most orders, before the rest are read.
_ROUNDS, _ROUNDING = 8, 1e-12


class Support(nn.Module):
    """A polyhedron of rows, which may differ between groups. A group is a category's level, or a label."""

    is_constant: Tensor
    constants: Tensor
    """Whether each group has one value in each column, and that value: (groups, columns). Or no rows."""
    equations: Tensor
    totals: Tensor
    """Every row x has `equations @ x = totals`."""
    nearest: Tensor
    solving: Tensor
    """Each turns the equations' errors into the move that removes them: (equations, columns).

    The first gives the shortest move. The second changes only one column for each equation.
    """
    order: Tensor
    """Whether column i is never above column j: (columns, columns). It may be empty."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in ("is_constant", "constants", "equations", "totals", "nearest", "solving", "order"):
            self.register_buffer(name, tensors[name])
        self.ordered = (self.order.any(0) | self.order.any(1)).nonzero()[:, 0].tolist()

    @classmethod
    def of(cls, rows: np.ndarray, groups: Sequence[np.ndarray]) -> "Support | None":
        """Find the support of `rows`, where each of `groups` is a mask. None if it constrains nothing."""
        rows = rows.astype(float)
        shuffled = rows[np.random.default_rng(0).permutation(len(rows))]
        changes = change_rates(shuffled)
        constants = np.array([_constants(rows[group], changes) for group in groups]).reshape(-1, len(changes))
        varying = np.flatnonzero(changes * len(rows) >= _EVIDENCE if len(changes) <= MOST_NUMBERS else [])
        found = _equations(rows, varying) | {"order": _order(shuffled, varying)}
        constants = constants[:0] if np.isnan(constants).all() else constants
        found |= {"is_constant": ~np.isnan(constants), "constants": np.nan_to_num(constants)}
        is_free = not any(len(each) for each in found.values())
        return (
            None if is_free else cls({name: torch.tensor(each).contiguous() for name, each in found.items()})
        )

    def fits(self, columns: int) -> bool:
        """Whether tensors from a file suit a table with so many `columns` of numbers."""
        shape = len(self.totals), columns
        are_alike = self.equations.shape == self.nearest.shape == self.solving.shape == shape
        are_alike &= self.is_constant.shape == self.constants.shape
        return are_alike and self.constants.shape[1:] == (columns,) and len(self.order) in (0, columns)

    def forward(self, x: Tensor, groups: Sequence[Tensor], bounds: Bounds) -> Tensor:
        """Project the rows `x` onto the support. Each of `groups` has a group's index for each row."""
        is_constant, constants = self.is_constant.to(x.device), self.constants.to(x)
        fixed = [(is_constant[each], constants[each]) for each in groups] if len(constants) else []

        def held(rows: Tensor) -> Tensor:
            for is_fixed, values in fixed:
                rows = values.where(is_fixed & ~rows.isnan(), rows)
            return rows

        if self.ordered:  # Columns that have crossed meet half way.
            x = (self._raised(x, self.order) - self._raised(-x, self.order.T)) / 2
        for _ in range(_ROUNDS if len(self.totals) else 0):  # Alternating projections.
            x = held(bounds.clipped(self._nearer(x)))
        x = held(bounds.kept(x))
        x = self._raised(x, self.order) if self.ordered else x
        return held(bounds.kept(x - self._errors(x) @ self.solving.to(x) if len(self.totals) else x))

    def _nearer(self, x: Tensor) -> Tensor:
        """Move towards the equations, as far as helps. Exact zeros stay, since they are point masses."""
        errors = self._errors(x)
        move = (errors @ self.nearest.to(x)) * (x != 0)
        effect = move @ self.equations.to(x).T
        length = (errors * effect).sum(1) / effect.square().sum(1).clamp_min(_ROUNDING**2)
        return x - length.detach()[:, None] * move

    def _errors(self, x: Tensor) -> Tensor:
        """Return how far each row is off each equation, or 0 where that has a missing cell."""
        equations = self.equations.to(x)
        errors = x.nan_to_num() @ equations.T - self.totals.to(x)
        return errors.where((x.isnan().to(x) @ equations.abs().T == 0) & (errors.abs() > _ROUNDING), 0)

    def _raised(self, x: Tensor, order: Tensor) -> Tensor:
        """Raise each column to the greatest of those that it is never below."""
        for column in self.ordered:
            least = x[:, column, None]
            x = torch.where(order[column].to(x.device) & (x < least), least, x)
        return x


def change_rates(rows: np.ndarray) -> np.ndarray:
    """Return how often each column differs between one row and the next."""
    return (np.abs(np.diff(rows, axis=0)) > 0).sum(0) / max(1, len(rows) - 1)


def is_evident(changes: np.ndarray | float, count: np.ndarray | int) -> np.ndarray:
    """Whether `count` equal values are more than chance, among values that change at that rate."""
    return np.asarray(changes * count / 2 >= _EVIDENCE)  # An exception makes two changes.


def _constants(rows: np.ndarray, changes: np.ndarray) -> np.ndarray:
    least, most = np.fmin.reduce(rows, initial=np.inf), np.fmax.reduce(rows, initial=-np.inf)
    return np.where((least == most) & is_evident(changes, (~np.isnan(rows)).sum(0)), least, np.nan)


def _equations(rows: np.ndarray, varying: np.ndarray) -> dict[str, np.ndarray]:
    """Find the linear equations of the complete rows, as the null space of their covariance."""
    x = np.unique(rows[:, varying][~np.isnan(rows[:, varying]).any(1)], axis=0)
    none = np.zeros((0, rows.shape[1]))
    found = {"equations": none, "totals": np.zeros(0), "nearest": none, "solving": none}
    if not len(varying) or len(x) < 2 * (len(varying) + _EVIDENCE) or not (spreads := x.std(0)).all():
        return found
    variances, axes = np.linalg.eigh(np.corrcoef(x.T).reshape(len(varying), -1))
    if not len(null := axes[:, variances < _EXACT**2].T):
        return found
    solved = qr(null, mode="r", pivoting=True)[1][: len(null)]
    null = np.linalg.solve(null[:, solved], null)
    null[np.abs(null) < _EXACT] = 0
    equations, nearest, solving = np.zeros((3, len(null), rows.shape[1]))
    equations[:, varying], nearest[:, varying] = null / spreads, np.linalg.pinv(null).T * spreads
    solving[np.arange(len(null)), varying[solved]] = spreads[solved]
    totals = equations[:, varying] @ x.mean(0)
    return {"equations": equations, "totals": totals, "nearest": nearest, "solving": solving}


def _order(rows: np.ndarray, varying: np.ndarray) -> np.ndarray:
    """Find the columns that are never above others, though unrelated rows would often have them so."""
    x, order = rows[:, varying], np.zeros((rows.shape[1],) * 2 if len(varying) else (0, 0), bool)
    first = x[:_SCREENED]
    for i, j in np.argwhere(~(first[:, :, None] > first[:, None]).any(0)):
        low, high = x[:, [i, j]][~np.isnan(x[:, i] + x[:, j])].T
        if i != j and (low <= high).all():
            order[varying[i], varying[j]] = (low > np.roll(high, 1)).sum() >= _EVIDENCE
    return order if order.any() else np.zeros((0, 0), bool)
