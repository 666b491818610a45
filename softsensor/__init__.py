"""Soft sensors for process plants. Each name loads on first use, so commands start at once."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from softsensor.errors import SoftSensorError as SoftSensorError
    from softsensor.models.static.estimators import ELM as ELM
    from softsensor.models.static.estimators import KELM as KELM
    from softsensor.models.static.estimators import AquilaKELM as AquilaKELM
    from softsensor.models.static.estimators import NSDEEnsemble as NSDEEnsemble
    from softsensor.offline.exports import read_export as read_export
    from softsensor.offline.soft_sensor import SoftSensor as SoftSensor

_HOMES = {
    "SoftSensor": "offline.soft_sensor",
    "read_export": "offline.exports",
    "SoftSensorError": "errors",
    **dict.fromkeys(["ELM", "KELM", "AquilaKELM", "NSDEEnsemble"], "models.static.estimators"),
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
