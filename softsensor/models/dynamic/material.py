"""What the ensemble's members are made of: a wider choice of features than the KELMs have."""

from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Bools, Floats, Ints
from softsensor.models.dynamic.data import Examples, TrainingData
from softsensor.models.dynamic.feature_selection import FeatureSet
from softsensor.models.dynamic.features import LaggedMeans
from softsensor.models.dynamic.kernel_fit import Fit, Sensitivity

_TAGS, _SPANS = 24, (1, 4, 12, 36)  # so many main tags get their means over so many latest rows


@dataclass(frozen=True)
class Material:
    features: LaggedMeans  # the KELMs', then the plain means
    examples: Examples
    views: Bools  # (views, features) the means up to each span, and then the KELMs' features
    tag: Ints  # (features,) numbered in an order that the data sets
    weights: Floats  # (features,) from the kernel's fit
    fit: Fit  # lends the sizes of the noise and the bias, and the map of the target
    steady: Floats  # (examples,) the mapped target, less what time alone explains
    changes: Floats
    timed: bool

    @classmethod
    def of(
        cls,
        window: TrainingData,
        selected: FeatureSet,
        weights: Floats,
        kept: Ints,
        sensitivity: Sensitivity,
    ) -> "Material":
        """`weights` are of all the `selected` features, of which the KELMs have `kept` some."""
        every, by_tag = selected.features, np.bincount(selected.sample.tag, weights)
        table = [(*one, len(_SPANS)) for one in zip(every.tag, every.near, every.far, strict=True)]
        table, order = [table[at] for at in kept], list(selected.sample.tag[kept])
        for place in np.argsort(-by_tag, kind="stable")[:_TAGS]:
            # A dead time or span that the user has set holds for these too.
            own = every[selected.sample.tag == place]
            near = own.near.min()
            ends = np.minimum(near + window.period * np.array(_SPANS), own.far.max())
            for far, span in zip(*np.unique(ends, return_index=True), strict=True):
                table.append((own.tag[0], near, far, span))
                order.append(place)
        tag, near, far, span = np.array(table).T.copy()
        features, fit = LaggedMeans(tag.astype(np.int64), near, far), sensitivity.fit
        x = features.at(window.rows, window.sampled)
        return cls(
            features,
            Examples(window.sampled, window.known, x, window.values),
            np.array([*(span <= at for at in range(len(_SPANS))), span == len(_SPANS)]),
            np.array(order),
            np.append(weights[kept], by_tag[order[len(kept) :]]),
            fit,
            fit.warp(window.values) - sensitivity.bias,
            selected.sample.changes,
            window.timed,
        )
