"""A Cholesky factor that grows by rows."""

import numpy as np

from softsensor.arrays import Floats
from softsensor.models.linalg import invert_factor

PANEL = 128


class GrowingFactor:
    """L, kept as panels of rows, so that growing copies little and only the triangle is stored.

    A panel holds its part left of the diagonal and the inverse of its diagonal block, which turns
    both triangular solves into matrix products.
    """

    def __init__(self) -> None:
        self._panels: list[tuple[Floats, Floats]] = []

    def __len__(self) -> int:
        return sum(self._panels[-1][0].shape) if self._panels else 0

    @property
    def nbytes(self) -> int:
        return sum(left.nbytes + inverse.nbytes for left, inverse in self._panels)

    def append(self, left: Floats, corner: Floats) -> None:
        """Add the rows [left, corner]: (count, len(self)), and lower triangular (count, count)."""
        inverse = invert_factor(corner.copy())
        if self._panels and len(self._panels[-1][0]) + len(left) <= PANEL:
            above, first = self._panels.pop()
            left, middle = np.hsplit(left, [above.shape[1]])
            left = np.concatenate([above, left])
            blank = np.zeros((len(first), len(inverse)))
            inverse = np.block([[first, blank], [-inverse @ middle @ first, inverse]])
        self._panels.append((left, inverse))

    def forward(self, rows: Floats) -> Floats:
        """L⁻¹r for each row r of `rows`, (count, n)."""
        solved = rows.copy()
        for left, inverse in self._panels:
            start = left.shape[1]
            part = solved[:, start : start + len(left)]
            part[:] = (part - solved[:, :start] @ left.T) @ inverse.T
        return solved

    def backward(self, rows: Floats) -> Floats:
        """L⁻ᵀr for each row r of `rows`, (count, n)."""
        solved = rows.copy()
        for left, inverse in reversed(self._panels):
            start = left.shape[1]
            part = solved[:, start : start + len(left)]
            part[:] = part @ inverse
            solved[:, :start] -= part @ left
        return solved
