"""Routines for symmetric matrices that work in place and let other threads run.

SciPy's wrappers of BLAS and LAPACK hold the GIL, so threads that call them take turns, and NumPy
has no triangular solve. These call the routines that SciPy exports for compiled code, through
ctypes, which releases it. Matrices are float32 or float64, writable and in C order. LAPACK reads
them as their transposes, so its upper triangle is the lower one here.
"""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cython_blas, cython_lapack

Matrix = NDArray[Any]


def cholesky(matrix: Matrix) -> Matrix:
    """Overwrite the lower triangle with L, where LLᵀ = matrix. The rest stays as it was."""
    size, info = len(matrix), np.zeros(1, np.intc)
    _bind("potrf", b"U", size, _writable(matrix), size, info)()
    if info[0] or not np.isfinite(matrix[-1, -1]):
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return matrix


def ridge_factor(matrix: Matrix, ridge: float) -> Matrix:
    """Overwrite a positive semi-definite matrix with the factor of matrix + ridge I.

    A ridge that rounding would swamp, as with repeated rows and a huge C, is raised until it holds.
    """
    diagonal = matrix.diagonal().copy()
    ridge = max(ridge, float(np.finfo(matrix.dtype).eps * diagonal.sum()), 1e-30)
    while True:
        np.fill_diagonal(matrix, diagonal + ridge)
        try:
            return cholesky(matrix)
        except np.linalg.LinAlgError:
            if not ridge < diagonal.max():
                raise
            ridge *= 100
            _mirror(matrix.T)


def solve_lower(factor: Matrix, rows: Matrix, *, transposed: bool = False) -> Matrix:
    """L⁻¹r, or L⁻ᵀr, for each row r of `rows`, (count, n) or (n,), as a new array."""
    size, solved = len(factor), np.array(rows, factor.dtype, order="C")
    if solved.shape[-1] != size:
        raise ValueError(f"rows of {solved.shape[-1]} values do not fit a factor of size {size}")
    way, count = b"N" if transposed else b"T", solved.size // size
    _bind("trsm", b"L", b"U", way, b"N", size, count, 1.0, _square(factor), size, solved, size)()
    return solved


def cholesky_solve(factor: Matrix, y: Matrix) -> Matrix:
    """(LLᵀ)⁻¹y, for y of shape (n,) or (n, targets)."""
    return solve_lower(factor, solve_lower(factor, y.T), transposed=True).T


def invert_factor(factor: Matrix) -> Matrix:
    """Overwrite the lower triangle with L⁻¹. The rest stays as it was."""
    size = len(factor)
    _bind("trtri", b"U", b"N", size, _writable(factor), size, np.zeros(1, np.intc))()
    return factor


def cholesky_inverse(factor: Matrix) -> Matrix:
    """Overwrite L with all of (LLᵀ)⁻¹."""
    size = len(factor)
    _bind("potri", b"U", size, _writable(factor), size, np.zeros(1, np.intc))()
    return _mirror(factor)


def add_gram(gram: Matrix, rows: Matrix) -> None:
    """Add RᵀR to the lower triangle, for rows R, (count, n)."""
    size, rows = len(gram), np.ascontiguousarray(rows, gram.dtype).reshape(len(rows), len(gram))
    _bind("syrk", b"U", b"N", size, len(rows), 1.0, rows, size, 1.0, _writable(gram), size)()


def multiplier(matrix: Matrix) -> Callable[[Matrix], Matrix]:
    """v ↦ matrix v, reading only the lower triangle. Each result overwrites the last."""
    size = len(matrix)
    vector, product = np.zeros((2, size), matrix.dtype)
    call = _bind("symv", b"U", size, 1.0, _square(matrix), size, vector, 1, 0.0, product, 1)

    def multiply(v: Matrix) -> Matrix:
        vector[:] = v
        call()
        return np.asarray(product)

    return multiply


def _mirror(matrix: Matrix, step: int = 128) -> Matrix:
    """Copy the lower triangle to the upper, in strips that stay in the cache."""
    for start in range(0, len(matrix), step):
        strip, below = slice(start, start + step), slice(start + step, None)
        corner = matrix[strip, strip]
        corner[:] = np.where(np.tri(len(corner), dtype=bool), corner, corner.T)
        matrix[strip, below] = matrix[below, strip].T
    return matrix


def _square(matrix: Matrix) -> Matrix:
    if matrix.shape != (len(matrix),) * 2 or not matrix.flags.c_contiguous:
        raise ValueError("the matrix must be square and in C order")
    return matrix


def _writable(matrix: Matrix) -> Matrix:
    if not matrix.flags.writeable:
        raise ValueError("the matrix is read-only; pass a copy")
    return _square(matrix)


def _bind(name: str, *arguments: bytes | int | float | Matrix) -> Callable[[], None]:
    """A routine in the precision of its first array, ready to call. It keeps the arrays alive."""
    dtype = next(value.dtype for value in arguments if isinstance(value, np.ndarray))
    prefix, real = {"f": ("s", ctypes.c_float), "d": ("d", ctypes.c_double)}[dtype.char]

    def pointer(value: bytes | int | float | Matrix) -> object:
        if isinstance(value, np.ndarray):
            return value.ctypes.data_as(ctypes.c_void_p)
        if isinstance(value, bytes):
            return value
        return ctypes.byref(ctypes.c_int(value) if isinstance(value, int) else real(value))

    return partial(_routine(prefix + name), *map(pointer, arguments))


@cache
def _routine(name: str) -> Callable[..., None]:
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = label(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return ctypes.CFUNCTYPE(None)(
        address(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
    )
