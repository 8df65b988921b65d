"""A sparse matrix that stands in for a table's array, and is dense only a few rows at a time."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch

_BLOCK = 2**14  # The rows that are copied at a time.


@dataclass(frozen=True)
class SparseRows:
    matrix: Any
    """In SciPy's CSR format."""
    limits: np.ndarray | None = None
    """The least and the greatest value (2, columns) that rows are clipped to."""
    ndim: ClassVar[int] = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.matrix.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.matrix.dtype

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """Return some rows as an array; or, for `[:, columns]`, those columns, still sparse."""
        if isinstance(key, tuple):
            return SparseRows(self.matrix[key], None if self.limits is None else self.limits[key])
        rows = self.matrix[key].toarray()
        return rows if self.limits is None else rows.clip(*self.limits)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's least and greatest value, passing over missing cells."""
        blocks = (self.matrix[first : first + _BLOCK].tocsc() for first in range(0, len(self), _BLOCK))
        ends = np.vstack([end.toarray() for each in blocks for end in (each.nanmin(0), each.nanmax(0))])
        ends = (ends if self.limits is None else ends.clip(*self.limits)).astype(float)
        return np.fmin.reduce(ends), np.fmax.reduce(ends)

    def clip(self, least: np.ndarray, most: np.ndarray) -> "SparseRows":
        return replace(self, limits=np.stack([least, most]))


def is_sparse(values: Any) -> bool:
    return values.layout != torch.strided if isinstance(values, torch.Tensor) else hasattr(values, "tocsr")


def as_values(matrix: Any) -> Any:
    """Return the `values` of a table that holds this matrix, which may be sparse."""
    if isinstance(matrix, torch.Tensor):
        from scipy.sparse import csr_matrix

        cells = matrix.detach().cpu().to_sparse_coo().coalesce()
        if cells.dense_dim():  # Its rows are dense.
            cells = cells.to_dense().to_sparse_coo()
        values = cells.values().float() if cells.dtype in (torch.half, torch.bfloat16) else cells.values()
        matrix = csr_matrix((values.numpy(), cells.indices().numpy()), cells.shape)
    return SparseRows(matrix.tocsr()) if is_sparse(matrix) else np.asarray(matrix)


def as_matrix(values: Any) -> Any:
    """Undo `as_values`."""
    return values.matrix if isinstance(values, SparseRows) else values


def joined(parts: list[Any]) -> Any:
    """Stack CSR matrices, emptying `parts` as it goes. SciPy's `vstack` would hold them all twice."""
    from scipy.sparse import csr_matrix

    ends = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]).cumsum()
    last, shape = ends[-1], (len(ends) - 1, parts[0].shape[1])
    data, columns = np.empty(last, parts[0].dtype), np.empty(last, np.int32)
    while parts:
        part = parts.pop()
        data[last - part.nnz : last], columns[last - part.nnz : last] = part.data, part.indices
        last -= part.nnz
    return csr_matrix((data, columns, ends), shape)


def in_format_of(matrix: Any, result: Any) -> Any:
    """Give a sparse result the library and the format of its input `matrix`, if that is SciPy or torch."""
    from scipy import sparse

    if isinstance(matrix, torch.Tensor):
        if not is_sparse(result):
            return torch.from_numpy(result).to(matrix.device)
        cells = result.tocoo()
        places = torch.from_numpy(np.stack([cells.row, cells.col]))
        found = torch.sparse_coo_tensor(places, cells.data, cells.shape, check_invariants=True).coalesce()
        return (found.to_sparse_csr() if matrix.layout == torch.sparse_csr else found).to(matrix.device)
    if not (is_sparse(result) and sparse.issparse(matrix)):
        return result
    kind = sparse.csr_array if isinstance(matrix, sparse.sparray) else sparse.csr_matrix
    return kind(result).asformat(matrix.format)
