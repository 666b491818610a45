"""A monotone map of the target that tames spikes and skew."""

from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Floats

STRAIGHT = 1e3
"""A width, in standard deviations, at which the map only standardises."""


@dataclass(frozen=True)
class Warp:
    """z = (asinh((y - centre) / width) - level) / scale, continued as a line beyond the data.

    It is like a logarithm when the centre is at one end of the data, and draws in both tails when
    the centre is in the middle.
    """

    centre: float
    width: float
    low: float  # the ends of the data, as asinh values
    high: float
    level: float
    scale: float

    @classmethod
    def of(cls, y: Floats, centre: float = 0.0, width: float = STRAIGHT) -> "Warp":
        """The map that standardises y. `centre` and `width` are in y's standard deviations."""
        # Constant values get a small stand-in for their deviation.
        spread = max(float(y.std()), 1e-6 * float(np.abs(y).max())) or 1.0
        centre, width = float(y.mean() + centre * spread), width * spread
        z = np.arcsinh((y - centre) / width)
        scale = float(z.std()) if y.std() >= spread else spread / width
        return cls(centre, width, float(z.min()), float(z.max()), float(z.mean()), scale)

    def __call__(self, y: Floats) -> Floats:
        u = (y - self.centre) / self.width
        inside = np.clip(u, np.sinh(self.low), np.sinh(self.high))
        z: Floats = np.arcsinh(inside) + (u - inside) / np.hypot(1, inside)
        return (z - self.level) / self.scale

    def stretch(self, y: Floats) -> float:
        """Σ log dz/dy, which makes likelihoods under different maps comparable."""
        return -float(np.log(np.hypot(self.width, y - self.centre) * self.scale).sum())

    def mean(self, z: Floats, variance: float = 0.0) -> Floats:
        """The mean of y, when its image is normal around z."""
        z = z * self.scale + self.level
        inside = np.minimum(np.maximum(z, self.low), self.high)
        u: Floats = np.sinh(inside) + np.cosh(inside) * (z - inside)
        return self.centre + self.width * float(np.exp(variance * self.scale**2 / 2)) * u
