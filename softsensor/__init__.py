"""Soft sensors for process plants. The estimators load on first use, so commands start at once."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from softsensor.models.static.estimators import ELM, KELM, AquilaKELM, NSDEEnsemble

__all__ = ["ELM", "KELM", "AquilaKELM", "NSDEEnsemble"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("softsensor.models.static.estimators"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
