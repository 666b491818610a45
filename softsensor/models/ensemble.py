"""An ensemble of ELMs, evolved by NSDE toward low held-out error and unlike errors.

A genome has a switch and a scale for each input, log₂ C, and the number of a random layer.
Evolving these is far more effective than evolving the layer's raw weights.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dposv

from softsensor.arrays import Bools, Floats, Ints
from softsensor.models.elm import ACTIVATIONS, Layer, random_layer
from softsensor.models.linalg import Matrix
from softsensor.search.nsde import NSDE, front_numbers
from softsensor.search.workers import Workers

MEMBERS = 5
ACCURACY_SHARE = 0.7
_LAYERS = 16
_INPUT_COST = 2.0  # in held-out rows' worth of squared error, as in Akaike's criterion
_LOG_SCALE = (-4.0, 2.5)
_LOG_C = (-8.0, 11.0)
_TASK_VALUES = 1_000_000  # node values in one task. Fewer are not worth handing over
_CACHED_VALUES = 100_000  # node values worked on at once
# Times the best MSE. Beyond the first a member gets no weight. Beyond the second a candidate's
# diversity does not count, or most of the population would be different by being bad.
_WORST, _WORST_DIVERSE = 2.0, 1.1


@dataclass(frozen=True)
class Ensemble:
    """The chosen members. Their output weights are left to be fitted on all rows."""

    layers: list[Layer]
    c: Floats  # (members,)
    weights: Floats  # (members,) they sum to 1
    front: Floats  # (n, 2) held-out MSE and diversity, by rising MSE
    chosen: Ints  # the members that are on the front, as positions in it


def evolve(
    x: Floats,
    y: Floats,
    x_val: Floats,
    y_val: Floats,
    rng: np.random.Generator,
    workers: Workers,
    *,
    hidden: int,
    population: int,
    generations: int,
    activation: str,
    members: int = MEMBERS,
    accuracy_share: float = ACCURACY_SHARE,
) -> Ensemble:
    """Fit candidates on x, (n, inputs), and y, (n,), both standardised. Score them on the rest."""
    inputs = x.shape[1]
    genome = _Genome([random_layer(inputs, hidden, activation, rng) for _ in range(_LAYERS)])
    search = NSDE(*genome.box, rng, population=population, start=genome.guesses(x, y))
    values = population * hidden * (len(x) + len(x_val))
    tasks = 1 if values <= _TASK_VALUES else min(2 * -(-values // (2 * _TASK_VALUES)), population)
    errors = np.empty((0, len(y_val)))
    objective = _HeldOutErrors(genome, x, y, x_val, y_val)
    with workers.share(objective) as evaluate:
        for _ in range(generations + 1):
            trials = search.ask()
            errors = np.concatenate([errors, *evaluate(np.array_split(trials, tasks))])
            # An input must earn its place, or some would stay on for fitting held-out noise.
            used = genome.switches(np.concatenate([search.points, trials])).sum(axis=1)
            charge = 1 + _INPUT_COST * used / len(y_val)
            errors = errors[search.tell(_objectives(errors, charge))]

    scores = _objectives(errors)
    numbers = front_numbers(scores)
    picked = _choose(errors, numbers, members, accuracy_share)
    front = np.flatnonzero(numbers == 0)
    front = front[np.argsort(scores[front, 0], kind="stable")]
    layers, _ = genome.decode(search.points[picked])
    return Ensemble(
        layers=[Layer(w[:, :-1].T.copy(), w[:, -1].copy(), activation) for w in layers],
        c=objective.fit(search.points[picked])[1],
        weights=member_weights(errors[picked], accuracy_share),
        front=np.abs(scores[front]),
        chosen=np.flatnonzero(np.isin(front, picked)),
    )


def member_weights(errors: Floats, accuracy_share: float = ACCURACY_SHARE) -> Floats:
    """Weights that sum to 1, from the members' errors on rows they have not seen, (members, n).

    Each is `accuracy_share` of the member's share of 1/MSE, plus the rest of its share of
    diversity. A member above twice the best MSE gets none.
    """
    mse = _mean_squares(errors)
    fit = mse <= _WORST * mse.min()
    accuracy, diversity = fit / np.maximum(mse, 1e-200), _diversity(errors, fit)
    unlike = diversity if diversity.any() else accuracy
    weights: Floats = accuracy_share * accuracy / accuracy.sum()
    return weights + (1 - accuracy_share) * unlike / float(unlike.sum())


def _mean_squares(rows: Floats) -> Floats:
    squares: Floats = np.vecdot(rows, rows) / rows.shape[1]
    return squares


def _diversity(errors: Floats, fit: Bools) -> Floats:
    """Each fit member's mean squared difference from the other fit ones, and 0 for the rest."""
    apart = errors[fit]
    apart -= apart.mean(axis=0)
    spread, diversity = _mean_squares(apart), np.zeros(len(errors))
    diversity[fit] = (len(spread) * spread + spread.sum()) / max(len(spread) - 1, 1)
    return diversity


def _objectives(errors: Floats, charge: Floats | float = 1.0) -> Floats:
    mse = _mean_squares(errors) * charge
    return np.column_stack([mse, -_diversity(errors, mse <= _WORST_DIVERSE * mse.min())])


def _choose(errors: Floats, numbers: Ints, members: int, accuracy_share: float) -> list[int]:
    """One by one, the candidate from the best front left that most helps those already chosen."""
    picked: list[int] = []

    def error_with(candidate: int) -> float:
        together = errors[[*picked, candidate]]
        return float(np.mean((member_weights(together, accuracy_share) @ together) ** 2))

    left = list(range(len(errors)))
    while left and len(picked) < members:
        best = numbers[left].min()
        picked.append(min((one for one in left if numbers[one] == best), key=error_with))
        left.remove(picked[-1])
    return picked


class _Genome:
    """What the genes mean: `inputs` switches, `inputs` log₂ scales, log₂ C, and a layer."""

    def __init__(self, layers: list[Layer]) -> None:
        self.activation = layers[0].activation
        self.inputs = len(layers[0].weights)
        self.bank = np.array([np.column_stack([one.weights.T, one.biases]) for one in layers])

    @property
    def box(self) -> tuple[Floats, Floats]:
        bounds = [(0, 1)] * self.inputs + [_LOG_SCALE] * self.inputs + [_LOG_C, (0, _LAYERS - 1)]
        lower, upper = np.array(bounds, float).T
        return lower, upper

    def guesses(self, x: Floats, y: Floats) -> Floats:
        """Genomes with all inputs on, then only the best correlated half, quarter and so on."""
        rank = np.argsort(np.argsort(-np.abs(y @ x), kind="stable"))
        counts = [self.inputs >> halvings for halvings in range(self.inputs.bit_length())]
        rest = np.append(np.zeros(self.inputs), 4.0)
        return np.array([[*np.where(rank < n, 0.75, 0.25), *rest, i] for i, n in enumerate(counts)])

    def switches(self, genes: Floats) -> Bools:
        return genes[:, : self.inputs] >= 0.5

    def decode(self, genes: Floats) -> tuple[Floats, Floats]:
        """Layers, (count, hidden, inputs + 1) with the biases last, and each one's C."""
        on = self.switches(genes)
        share = np.maximum(on.sum(axis=1, keepdims=True), 1) / self.inputs
        layers = self.bank[np.rint(genes[:, -1]).astype(int)]
        scales = on * np.exp2(genes[:, self.inputs : -2]) / np.sqrt(share)
        # Biases grow with the weights, or steep nodes would all bend at the middle of the data.
        reach = np.sqrt(1 + np.mean(scales**2, axis=1))
        layers *= np.column_stack([scales, reach])[:, None]
        return layers, np.exp2(genes[:, -2])


class _HeldOutErrors:
    """Fits a batch of genomes at once, in float32. Gives their errors, (count, held-out rows)."""

    def __init__(self, genome: _Genome, x: Floats, y: Floats, x_val: Floats, y_val: Floats) -> None:
        self.genome = genome
        self.fitted, self.held_out = (
            np.vstack([rows.T, np.ones(len(rows))]).astype(np.float32, order="C")
            for rows in (x, x_val)
        )
        self.ones, self.y = np.array([np.ones(len(y)), y - y.mean()], np.float32)
        self.y_val = y_val - y.mean()

    def __call__(self, genes: Floats) -> Floats:
        return self.fit(genes)[0]

    def fit(self, genes: Floats) -> tuple[Floats, Floats]:
        """The errors, and each C that was really used, which rounding may have limited."""
        layers, c = self.genome.decode(genes)
        activation, stretch = self.genome.activation, 1
        if activation == "sigmoid":
            # The same model in one pass over the nodes, since 2 sigmoid(z) = 1 + tanh(z/2).
            activation, layers, stretch = "tanh", layers / 2, 4
        single, (count, hidden, _) = layers.astype(np.float32), layers.shape

        def nodes_on(columns: Matrix) -> Iterator[tuple[slice, Matrix]]:
            step = max(_CACHED_VALUES // (hidden * columns.shape[1]), 1)
            room = np.empty((step, hidden, columns.shape[1]), np.float32)
            for start in range(0, count, step):
                part = slice(start, start + step)
                inner = np.matmul(single[part], columns, out=room[: count - start])
                yield part, ACTIVATIONS[activation](inner)

        products = np.empty((count, hidden, hidden), np.float32)
        sums, moments = np.empty((2, count, hidden, 1))
        for part, nodes in nodes_on(self.fitted):
            np.matmul(nodes, nodes.mT, out=products[part])
            sums[part, :, 0], moments[part, :, 0] = nodes @ self.ones, nodes @ self.y
        means = sums / len(self.y)
        gram = np.einsum("ij,ik->ijk", sums[..., 0], -means[..., 0])
        gram += products
        ridge = np.maximum(stretch / c, 1e-7 * np.einsum("ijj->i", products))
        np.einsum("ijj->ij", gram)[:] += ridge[:, None]
        # Twice as fast as NumPy's batched solve. One that fails leaves errors too large to survive.
        systems = zip(gram.mT, moments, strict=True)
        output = np.array([dposv(a, b, lower=True, overwrite_a=True)[1] for a, b in systems]).mT
        errors: Floats = -(output @ means)[:, 0] - self.y_val
        for part, nodes in nodes_on(self.held_out):
            errors[part] += (output[part].astype(np.float32) @ nodes)[:, 0]
        return errors, stretch / ridge
