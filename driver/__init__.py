"""Tilewright: a compiler and simulator for tile machines. Only the names in `__all__` are public."""

from tilewright.api import Session, compile, evaluate, load, parse, run
from tilewright.base.errors import Error
from tilewright.machine.loading import load_machine
from tilewright.runtime.profile.profile import load_profile
from tilewright.studies.ab import ab

__all__ = ["Error", "Session", "ab", "compile", "evaluate", "load", "load_machine", "load_profile", "parse", "run"]
