"""NSDE's part: ELMs on the few directions that a fitted kernel found to matter."""

from dataclasses import dataclass, replace

import numpy as np

from softsensor.arrays import Floats, Ints
from softsensor.models.dynamic.kernel_search import minimise
from softsensor.models.dynamic.online_ensemble import EnsembleDesign, OnlineEnsemble
from softsensor.models.elm import Layer
from softsensor.models.ensemble import Ensemble, evolve
from softsensor.search.workers import Workers

_RUNS = 12  # of consecutive examples, of which every third is held out


def evolve_members(
    inputs: Floats, target: Floats, hidden: int, rng: np.random.Generator, workers: Workers
) -> Ensemble:
    held = np.arange(len(target)) * _RUNS // len(target) % 3 == 2
    return evolve(
        *(inputs[~held], target[~held], inputs[held], target[held], rng, workers),
        hidden=hidden,
        population=16,
        generations=20,
        activation="leaky_relu",
    )


def side_by_side(layers: list[Layer]) -> Layer:
    weights, biases = [one.weights for one in layers], [one.biases for one in layers]
    return Layer(np.hstack(weights), np.concatenate(biases), layers[0].activation)


@dataclass(frozen=True)
class BiasError:
    """The first member's error under the real delays, with its bias update and ridge rescaled."""

    design: EnsembleDesign
    first: Layer
    examples: tuple[Floats, Floats, Floats, Ints]  # as `OnlineEnsemble.fit` takes them

    def rescaled(self, point: Floats) -> EnsembleDesign:
        design, (bias, time, c) = self.design, np.exp(point).tolist()
        return replace(
            design, bias=design.bias * bias, bias_time=design.bias_time * time, c=design.c * c
        )

    def __call__(self, point: Floats) -> float:
        design, y = self.rescaled(point), self.examples[2]
        member = OnlineEnsemble(replace(design, layer=self.first, c=design.c[:1]))
        member.fit(*self.examples)
        judged = len(y) * 3 // 4
        errors = member.unseen(judged)[0] - y[-judged:]
        return float(np.mean(errors**2) * (1 + point @ point / (4 * judged)))

    def best(self, rng: np.random.Generator, workers: Workers) -> EnsembleDesign:
        return self.rescaled(minimise(self, 3, rng, workers, reach=4.0, iterations=4).best)
