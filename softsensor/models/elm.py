"""The extreme learning machine: a random hidden layer, and output weights by ridge regression."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Floats
from softsensor.models.linalg import Matrix, cholesky_solve, ridge_factor


def _sigmoid(z: Matrix) -> Matrix:
    """By way of tanh, which is faster than exp and cannot overflow."""
    z *= 0.5
    np.tanh(z, out=z)
    z += 1
    z *= 0.5
    return z


ACTIVATIONS: dict[str, Callable[[Matrix], Matrix]] = {  # each overwrites its argument
    "identity": lambda z: z,
    "sigmoid": _sigmoid,
    "tanh": lambda z: np.tanh(z, out=z),
    "relu": lambda z: np.maximum(z, 0, out=z),
    "leaky_relu": lambda z: np.maximum(z, 0.01 * z, out=z),
}


@dataclass(frozen=True)
class Layer:
    """H = g(XW + b)"""

    weights: Floats  # (inputs, hidden)
    biases: Floats  # (hidden,)
    activation: str

    def __call__(self, x: Floats) -> Floats:
        """(n, inputs) to (n, hidden)."""
        return ACTIVATIONS[self.activation](x @ self.weights + self.biases)


@dataclass(frozen=True)
class Network:
    """A fitted ELM."""

    layer: Layer
    output: Floats  # (hidden,) or (hidden, targets)
    intercept: Floats  # () or (targets,)

    def predict(self, x: Floats) -> Floats:
        return self.layer(x) @ self.output + self.intercept


def random_layer(inputs: int, hidden: int, activation: str, rng: np.random.Generator) -> Layer:
    """A layer whose nodes stay out of saturation on standardised inputs, however many they are."""
    if activation not in ACTIVATIONS:
        raise ValueError(f"unknown activation {activation!r}; use {', '.join(ACTIVATIONS)}")
    weights = rng.standard_normal((inputs, hidden)) / np.sqrt(inputs)
    return Layer(weights, rng.standard_normal(hidden), activation)


def fit_network(layer: Layer, x: Floats, y: Floats, c: float) -> Network:
    """Output weights (HᵀH + I/C)⁻¹Hᵀy, with H and y centred, so that the level is not shrunk.

    With fewer rows than nodes, the dual form Hᵀ(HHᵀ + I/C)⁻¹y is the smaller solve.
    """
    nodes = layer(x)
    node_means, level = nodes.mean(axis=0), y.mean(axis=0)
    nodes -= node_means
    if len(nodes) < nodes.shape[1]:
        output = nodes.T @ cholesky_solve(ridge_factor(nodes @ nodes.T, 1 / c), y - level)
    else:
        output = cholesky_solve(ridge_factor(nodes.T @ nodes, 1 / c), nodes.T @ (y - level))
    return Network(layer, output, np.asarray(level - node_means @ output))
