"""What is known about each tag, moved between two lists of tags.

A sensor records every tag that one of its models uses, or that its settings ask for. A model and
its profile cover only that model's inputs.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from softsensor.arrays import Ints
from softsensor.sensor.inputs.drift import HORIZONS, Reference
from softsensor.sensor.inputs.limits import no_limits
from softsensor.sensor.inputs.novelty import NoveltyModel
from softsensor.sensor.inputs.profile import InputProfile

T = TypeVar("T")


def positions(tags: Sequence[str], among: Sequence[str]) -> Ints:
    place = {tag: at for at, tag in enumerate(among)}
    return np.array([place[tag] for tag in tags], np.int64)


def rearranged(
    table: NDArray[Any], old: tuple[str, ...], new: tuple[str, ...], blank: float
) -> NDArray[Any]:
    """A table with a column for each old tag, as one for the new tags."""
    columns = [old.index(tag) if tag in old else -1 for tag in new]
    return np.pad(table, ((0, 0), (0, 1)), constant_values=blank)[:, columns]


def overlaid(base: T, tags: Sequence[str], other: T, its_tags: Sequence[str]) -> T:
    """A record of arrays by tag, with the entries of `other` for the tags that both have."""
    shared = [tag for tag in its_tags if tag in tags]
    to, source = positions(shared, tags), positions(shared, its_tags)

    def overlay(name: str, old: Any, new: Any) -> Any:
        if hasattr(old, "__dataclass_fields__"):
            return type(old)(*(overlay(key, vars(old)[key], vars(new)[key]) for key in vars(old)))
        if not isinstance(old, np.ndarray) or name == "recent_times":
            return new
        array = old.copy()
        if name in ("precision", "axes"):
            array[np.ix_(to, to)] = new[np.ix_(source, source)]
        elif name == "rests" or (name == "weights" and isinstance(base, InputProfile)):
            array[to] = new[source]
        else:
            array[..., to] = new[..., source]
        return array

    found: T = overlay("", base, other)
    return found


def blank_profile(count: int) -> InputProfile:
    """For tags of which nothing is known. They pass every check, and count for nothing."""
    zeros, ones, eye = np.zeros(count), np.ones(count), np.eye(count)
    far = np.full(count, np.inf)
    novelty = NoveltyModel(zeros > 0, zeros, ones, -far, far, eye, eye, np.ones((count, 2)))
    drift = Reference(np.tile(far, (len(HORIZONS), 1)), (0.0, 0.0))
    return InputProfile(no_limits(count), novelty, ones, drift)


def with_profile(
    base: InputProfile, tags: Sequence[str], profile: InputProfile, its_tags: Sequence[str]
) -> InputProfile:
    """A model's profile among all the tags. The others keep their limits, but have no say."""
    if tuple(its_tags) == tuple(tags):
        return profile
    blank = blank_profile(len(tags))
    idle = replace(base, novelty=replace(blank.novelty, mean=base.typical))
    return overlaid(idle, tags, profile, its_tags)
