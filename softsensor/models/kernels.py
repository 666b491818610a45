"""Kernels between the rows of two arrays, (n, inputs) and (m, inputs), in their precision."""

from collections.abc import Callable

import numpy as np

from softsensor.models.linalg import Matrix

# Below exp(-40) a kernel is nothing, and products of such values slow the processor badly.
_FAR = 40


def squared_distances(a: Matrix, b: Matrix, scale: float = 1.0) -> Matrix:
    """scale ‖a - b‖², (n, m), by one product. Rounding can take a zero just past zero."""
    # Far from the origin, the squares would swamp their differences.
    centre = b.mean(axis=0)
    a, b = a - centre, b - centre
    left = np.column_stack([a, np.sum(a * a, axis=1), np.ones(len(a), a.dtype)])
    right = np.column_stack([-2 * b, np.ones(len(b), b.dtype), np.sum(b * b, axis=1)])
    right *= scale
    distances: Matrix = left @ right.T
    return distances


def rbf(a: Matrix, b: Matrix, gamma: float) -> Matrix:
    """exp(-γ‖a - b‖²)"""
    exponent = squared_distances(a, b, -gamma)
    kernel: Matrix = np.exp(np.clip(exponent, -_FAR, 0, out=exponent), out=exponent)
    return kernel


def matern32(a: Matrix, b: Matrix, gamma: float) -> Matrix:
    """(1 + r) exp(-r), with r² = 6γ‖a - b‖²"""
    r = np.sqrt(np.clip(squared_distances(a, b, 6 * gamma), 0, _FAR**2))
    kernel: Matrix = (1 + r) * np.exp(-r)
    return kernel


def matern52(a: Matrix, b: Matrix, gamma: float) -> Matrix:
    """(1 + r + r²/3) exp(-r), with r² = 10γ‖a - b‖²"""
    r = np.sqrt(np.clip(squared_distances(a, b, 10 * gamma), 0, _FAR**2))
    kernel: Matrix = (1 + r + r * r / 3) * np.exp(-r)
    return kernel


def linear(a: Matrix, b: Matrix, gamma: float) -> Matrix:
    """a · b, whatever γ is."""
    kernel: Matrix = a @ b.T
    return kernel


KERNELS: dict[str, Callable[[Matrix, Matrix, float], Matrix]] = {
    "rbf": rbf,
    "matern32": matern32,
    "matern52": matern52,
    "linear": linear,
}


def kernel_matrix(name: str, a: Matrix, b: Matrix, gamma: float) -> Matrix:
    """The kernel of that name, or a sum such as `rbf+linear`, (n, m)."""
    first, *others = terms = [term.strip() for term in name.split("+")]
    if not KERNELS.keys() >= set(terms):
        raise ValueError(f"unknown kernel {name!r}; use {', '.join(KERNELS)}, or a sum with +")
    kernel = KERNELS[first](a, b, gamma)
    for term in others:
        kernel += KERNELS[term](a, b, gamma)
    return kernel
