"""Carry trials' effects to a target population, and predict each patient's outcome."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trialbridge.api.check import check
    from trialbridge.api.develop import develop
    from trialbridge.api.plan import run
    from trialbridge.api.save import save
    from trialbridge.api.simulate import simulate
    from trialbridge.api.sites import pool, summarize
    from trialbridge.api.transport import transport
    from trialbridge.api.updating import recalibrate, validate
    from trialbridge.core.errors import InputError
    from trialbridge.data.sources import Data, Published, Target
    from trialbridge.prediction.model import load_model
    from trialbridge.report import plot
    from trialbridge.simulation.examples import example
    from trialbridge.simulation.scenario import Scenario

__version__ = "0.2.0"
__all__ = [
    "Data", "InputError", "Published", "Scenario", "Target", "check", "develop", "example",
    "load_model", "plot", "pool", "recalibrate", "run", "save", "simulate", "summarize",
    "transport", "validate",
]  # fmt: skip

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "Data": "data.sources",
    "InputError": "core.errors",
    "Published": "data.sources",
    "Scenario": "simulation.scenario",
    "Target": "data.sources",
    "check": "api.check",
    "develop": "api.develop",
    "example": "simulation.examples",
    "load_model": "prediction.model",
    "pool": "api.sites",
    "recalibrate": "api.updating",
    "run": "api.plan",
    "save": "api.save",
    "simulate": "api.simulate",
    "summarize": "api.sites",
    "transport": "api.transport",
    "validate": "api.updating",
}


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("trialbridge.report.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'trialbridge' has no attribute '{name}'")
    return getattr(import_module(f"trialbridge.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
