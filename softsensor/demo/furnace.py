"""A simulated blast furnace, whose hot-metal silicon a lab measures at each tap.

It has the habits of a real one (slow drifts, dead times, related and irrelevant tags, noisy and
late lab results), but it is no metallurgical model. Any stretch of its rows can be had without the
rows before it, so it can run without end.
"""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from softsensor.arrays import Floats, Ints

TARGET = "silicon"
TAGS = {  # typical value, spread
    "blast_temp": (1150.0, 18.0),
    "coal_rate": (42.0, 2.5),
    "blast_flow": (5200.0, 140.0),
    "oxygen": (4.0, 0.4),
    "ore_moisture": (3.5, 0.5),
    "basicity": (1.15, 0.03),
    "top_pressure": (225.0, 5.0),
    "cooling_water": (31.0, 1.5),
}
PERIOD = 300.0
START = 1_735_689_600.0  # 2025-01-01, in UTC
TAP_ROWS = 12
"""Rows from one lab sample to the next."""
LAB_NOISE = 0.012

_BLOCK = 1024  # rows that share a random stream; also far longer than the furnace remembers


def blast_furnace(
    rows: int = 6000,
    seed: int = 0,
    *,
    change: int | None = None,
    campaign: int | None = None,
    first: int = 0,
    start: float = START,
    period: float = PERIOD,
) -> pd.DataFrame:
    """Rows `first` onward, with the columns `time`, the tags, `silicon` and `reported`.

    Row i stands at `start + i * period`; a shorter period makes the whole furnace quicker. The ore
    changes at row `change`, and then back and forth every `campaign` rows. `silicon` is blank
    except at sampling times, and `reported` says when its result was known.
    """
    index = np.arange(first - _BLOCK, first + rows)
    process, instruments, (unmeasured, assay, wait) = np.split(
        _noise(seed, index, 2 * len(TAGS) + 3), [len(TAGS), 2 * len(TAGS)]
    )
    ore = _response(_second_ore(index, change, campaign), dead=0, span=TAP_ROWS)
    heat, coal, flow, oxygen, moisture, basicity, pressure, water = _wander(process, 30)
    pressure = 0.8 * flow + 0.6 * pressure

    # Hotter blast and more fuel reduce more silica; faster driving leaves less time for it.
    hot = np.tanh(0.7 * _response(heat, dead=4, span=6))
    fuel = _response(coal, dead=14, span=8)
    driving = _response(flow, dead=2, span=5)
    burnt = fuel * np.tanh(_response(oxygen, dead=14, span=8))
    # The second ore is porous: the water that it carries down chills the hearth.
    chill = _response(moisture, dead=24, span=6)
    silicon = (
        0.48
        + 0.10 * hot
        + 0.04 * fuel
        + 0.015 * burnt
        - 0.03 * driving
        + 0.008 * _wander(unmeasured, 60)
        + _response(ore, dead=24, span=6) * (0.05 - 0.09 * chill)
    )

    true = np.array([heat, coal, flow, oxygen, moisture, basicity - 4 * ore, pressure, water])
    typical, spread = np.array(list(TAGS.values())).T
    table = pd.DataFrame(
        (typical + spread * (true + 0.05 * instruments).T).round(4), columns=[*TAGS]
    )
    sampled = np.where(index % TAP_ROWS == 0, index, np.nan)
    table.insert(0, "time", _stamps(start + index * period))
    table[TARGET] = np.where(np.isnan(sampled), np.nan, (silicon + LAB_NOISE * assay).round(3))
    table["reported"] = _stamps(start + (sampled + np.round(7 + 2 * np.abs(wait))) * period)
    return table.iloc[_BLOCK:].reset_index(drop=True)


def _noise(seed: int, index: Ints, series: int) -> Floats:
    """White noise, (series, rows), that depends on the row's number and not on the stretch."""
    blocks = range(index[0] // _BLOCK, index[-1] // _BLOCK + 1)
    streams = [np.random.default_rng([seed, block % 2**32]) for block in blocks]
    drawn = np.hstack([stream.standard_normal((series, _BLOCK)) for stream in streams])
    return drawn[:, index - blocks[0] * _BLOCK]


def _second_ore(index: Ints, change: int | None, campaign: int | None) -> Floats:
    if change is None:
        return np.zeros(len(index))
    turns = (index - change) // campaign if campaign else 0
    return np.where((index >= change) & (turns % 2 == 0), 1.0, 0.0)


def _wander(noise: Floats, memory: float) -> Floats:
    """A first-order drift of unit spread, which forgets in `memory` rows."""
    keep = np.exp(-1 / memory)
    return np.asarray(lfilter([np.sqrt(1 - keep**2)], [1, -keep], noise))


def _response(cause: Floats, dead: int, span: int) -> Floats:
    """The mean over `span` rows that end `dead` rows ago."""
    return np.asarray(lfilter(np.r_[np.zeros(dead), np.full(span, 1 / span)], 1, cause))


def _stamps(seconds: Floats) -> pd.DatetimeIndex:
    return pd.to_datetime(np.round(seconds * 1e3), unit="ms", utc=True)
