"""Tenstorrent's ttnn: the program that it runs for each op, its rules for them, and its profiler's files."""

from tilewright.mid.runtimes.ttnn.export.script import write_script
from tilewright.mid.runtimes.ttnn.profiler import read_profile
from tilewright.mid.runtimes.ttnn.replicas import replica
from tilewright.mid.runtimes.ttnn.sites import draft_site
from tilewright.mid.runtimes.ttnn.timeline import kind_of_program, read_calls

__all__ = ["draft_site", "kind_of_program", "read_calls", "read_profile", "replica", "write_script"]
