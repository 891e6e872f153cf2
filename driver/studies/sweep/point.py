"""One point of a sweep, as a worker runs it."""

import os
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import msgspec

from tilewright import api
from tilewright.base.errors import Error, plain
from tilewright.base.files import read_text
from tilewright.compiling.compiler import PlanTooBig, compile_graph, refuse_early
from tilewright.compiling.sampling import prepare_data
from tilewright.frontend.graph.ir import Graph
from tilewright.frontend.language.parser import parse
from tilewright.low.buffers import DramTooSmall
from tilewright.machine.loading import load_machine
from tilewright.mid.emit.constraints import Constraints
from tilewright.ops.plugins import run_plugin
from tilewright.running.runner import run_program
from tilewright.runtime.profile.summary import roofline
from tilewright.studies.sweep.study import Options, Study


class Outcome(msgspec.Struct, frozen=True, kw_only=True):
    """A row of the table. A point that did not run has a reason, and no figures."""

    cycles: int | None = None
    estimate: int | None = None
    host_cycles: int | None = None
    cycles_with_host: int | None = None
    gflops: float | None = None
    gflops_with_host: float | None = None
    peak_tile_bytes: int | None = None
    status: Literal["ok", "does not fit", "refused", "check failed", "crashed"] = "ok"
    reason: str = ""


def load_graph(model: Path, options: Options, imports: Mapping[str, str] | None = None) -> Graph:
    if imports:
        return parse(read_text(model), str(model), options.dims, imports, options.types)
    return api.load(model, options.dims, float16=options.float16, state=options.state, types=options.types)


def run_point(study: Study, options: Options) -> Outcome:
    if (here := version("tilewright")) != study.version:
        raise Error(f"a worker has Tilewright {here}, not {study.version}", help="install the same version everywhere")
    with study.unpacked() as paths:
        try:
            for plugin in study.plugins.items():
                run_plugin(*plugin)
            return _simulate(options, study.imports, *paths)
        except Error as problem:
            reason = f"{problem.span}: {problem.message}" if problem.span else problem.message
            for path in paths:
                reason = reason.replace(f"{path.parent}{os.sep}", "")
            reason = reason.partition("\n")[0] + (f" ({problem.help})" if problem.help else "")
            return Outcome(
                status="does not fit" if isinstance(problem, PlanTooBig | DramTooSmall) else "refused",
                reason=plain(reason),
            )
        except Exception as problem:  # one point's fault must not cost the others
            return Outcome(status="crashed", reason=f"{type(problem).__name__}: {problem}")


def _simulate(options: Options, imports: Mapping[str, str], model: Path, machine_file: Path, *data: Path) -> Outcome:
    graph, machine = load_graph(model, options, imports), load_machine(machine_file, options.tiles, options.sets)
    refuse_early(graph, machine, Constraints(options.pins, options.recipe), options.effort)
    values, samples = prepare_data(graph, data, options.seed, options.keys, options.timing_only)
    program = compile_graph(graph, machine, Constraints(options.pins, options.recipe, samples=samples), options.effort)
    result = run_program(program, values, check=True)
    host, rates = sum(msgspec.structs.astuple(result.profile.manifest.host_cycles)), roofline(result.profile)
    failures = result.check.failures if result.check else ()
    return Outcome(
        cycles=result.cycles,
        estimate=program.estimate,
        host_cycles=host,
        cycles_with_host=result.cycles + host,
        gflops=float(f"{rates['gflops']:.6g}"),
        gflops_with_host=float(f"{rates['gflops_with_host']:.6g}"),
        peak_tile_bytes=program.peak_tile_bytes,
        status="check failed" if failures else "ok",
        reason="; ".join(failures),
    )
