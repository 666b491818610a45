"""How much each of a blend's parts counts, from the errors that they would have made live."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from softsensor.arrays import Floats
from softsensor.models.comparison import tempered
from softsensor.models.ensemble import member_weights

_KELM_SHARES = 0.3, 0.1  # at equal errors, for a KELM's two maps of the target
_KEENNESS = 3  # the first weights go as MSE to the minus this
_SUM = 100.0  # holds the sum of the weights at 1


@dataclass(frozen=True)
class Weighing:
    recent: int = 1000  # lab results whose errors count
    ensemble: float = 0.4  # its share at equal errors, beside 0.4 for each KELM
    fitted: float = 0.0  # about how many numbers tuning has fitted to the results for it alone
    evidence: float = 0.1  # what each result is worth against the first weights

    def weights(self, errors: Floats, kelms: int, tuned_on: Floats) -> Floats:
        """Weights that sum to 1, for `errors` (parts, results): two for each KELM, then members'.

        `tuned_on` is, for each result, its share among those that the parts were tuned on.

        Each part first gets a weight by its own errors. Least squares then finds the best mix,
        and moves the weights toward it as far as the number of independent results allows.
        """
        if not errors.any():
            errors, tuned_on = np.ones((len(errors), 1)), np.zeros(1)
        errors = errors / np.abs(errors).max()
        first = self._first(errors, kelms, tuned_on)
        if not self.evidence:
            return first
        errors = tempered(errors)
        mixed = first @ errors
        size = mixed @ mixed + 1e-30
        runs = np.clip(mixed[1:] @ mixed[:-1] / size, 0, 0.95) ** 2
        doubt = (1 + runs) / (1 - runs) / (self.evidence * len(mixed))
        # Minimises w·Gw + doubt Σ (w - first)² / first. Counting in √first keeps it well scaled.
        root = np.sqrt(first)
        gram = (errors @ errors.T / size + _SUM) * np.outer(root, root) + doubt * np.eye(len(root))
        factor = np.linalg.cholesky(gram)
        weights: Floats = root * nnls(factor.T, np.linalg.solve(factor, (doubt + _SUM) * root))[0]
        return weights / float(weights.sum())

    def _first(self, errors: Floats, kelms: int, tuned_on: Floats) -> Floats:
        shares = np.tile(_KELM_SHARES, kelms)
        errors, members = np.split(errors, [len(shares)])
        if len(members):
            inside = member_weights(members)
            # Its errors on results that it was tuned on flatter it.
            errors = np.vstack([errors, inside @ members * np.sqrt(1 + self.fitted * tuned_on)])
            shares = np.append(shares, self.ensemble)
        mse = np.sum(tempered(errors) ** 2, axis=1) + 1e-30
        weights: Floats = shares * (mse.min() / mse) ** _KEENNESS
        weights /= weights.sum()
        return np.append(weights[:-1], weights[-1] * inside) if len(members) else weights
