"""The inverse of a Cholesky factor, which grows by rows."""

import numpy as np

from softsensor.arrays import Floats

PANEL = 64


class GrowingFactor:
    """L⁻¹ for K = LLᵀ, kept as panels of rows, so that growing copies little.

    With the inverse, both triangular solves are products, and one pass over memory does the two.
    That pass is most of what learning one example costs.
    """

    def __init__(self) -> None:
        self._panels: list[Floats] = []

    def __len__(self) -> int:
        return self._panels[-1].shape[1] if self._panels else 0

    @property
    def nbytes(self) -> int:
        return sum(panel.nbytes for panel in self._panels)

    def append(self, rows: Floats) -> None:
        """Add rows of L⁻¹, (count, len(self) + count)."""
        if self._panels and len(self._panels[-1]) + len(rows) <= PANEL:
            above = self._panels.pop()
            rows = np.concatenate([np.zeros((len(above), rows.shape[1])), rows])
            rows[: len(above), : above.shape[1]] = above
        self._panels.append(rows)

    def solve(self, rows: Floats) -> tuple[Floats, Floats]:
        """L⁻¹r and K⁻¹r for each row r of `rows`, (count, n)."""
        half, whole = np.zeros((2, *rows.shape))
        for panel in self._panels:
            count, end = panel.shape
            part = half[:, end - count : end] = rows[:, :end] @ panel.T
            whole[:, :end] += part @ panel
        return half, whole
