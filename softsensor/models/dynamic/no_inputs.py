"""The sensor's KELM with nothing but its time terms, which estimates from earlier lab results."""

import numpy as np

from softsensor.arrays import Floats, Ints
from softsensor.models.dynamic.kernel import PlantKernel
from softsensor.models.dynamic.kernel_fit import Sample, fit_kernel
from softsensor.models.dynamic.online_kelm import KELMDesign, OnlineKELM
from softsensor.models.dynamic.warp import Warp


def tune_without_inputs(times: Floats, y: Floats) -> KELMDesign:
    """Fit the kernel as for any sensor, on a single feature that is always zero."""
    zero, index, no_changes = np.zeros(1), np.zeros(1, np.int64), np.empty(0)
    sample = Sample(times, np.zeros((len(y), 1)), y, index, index, zero, no_changes, timed=True)
    fit = fit_kernel(sample, warped=True, rounds=(14, 10))
    kernel = PlantKernel(zero, zero, np.zeros((1, 1)), fit.scales, no_changes)
    return KELMDesign(kernel, [fit.warp, Warp.of(y)], fit.scales.noise)


def estimate_without_inputs(design: KELMDesign, times: Floats, y: Floats, seen: Ints) -> Floats:
    """Each result's estimate, from only the first `seen` of the results."""
    kelm = OnlineKELM(design)
    kelm.fit(times, np.zeros((len(y), 1)), y, seen)
    estimates: Floats = kelm.unseen.mean(axis=0)
    return estimates
