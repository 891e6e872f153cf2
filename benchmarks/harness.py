"""What the benchmarks share: the examples, clocks, and processes of their own."""

import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import tilewright as tw
from tilewright.base.sharing import forget_results
from tilewright.compiling.compiler import PlanTooBig

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"
RECIPES = EXAMPLES / "recipes"
QUICK = bool(os.environ.get("BENCH_QUICK"))


class Missing(Exception):
    """An optional tool or download is not there. The message says how to get it."""


def sized(full: Any, quick: Any) -> Any:
    return quick if QUICK else full


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The least wall time of some calls."""
    times = []
    for _ in range(sized(repeats, 1)):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def peak_gb() -> float:
    """Of this process so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def process_output(command: Sequence[object]) -> str:
    """It runs in a scratch folder, which takes whatever the command writes."""
    words = list(map(str, command))
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"`{' '.join(words)}` ended with status {done.returncode}:\n{done.stderr}")
    return done.stdout


def process_seconds(command: Sequence[object], repeats: int = 1) -> float:
    """From start to exit."""
    return seconds(lambda: process_output(command), repeats)


def tilewright_seconds(*arguments: object, repeats: int = 1) -> float:
    return process_seconds([sys.executable, "-m", "tilewright", *arguments], repeats)


def summary(result: Any) -> dict[str, Any]:
    """The JSON of `profile show`."""
    with tempfile.TemporaryDirectory() as folder:
        result.profile.save(path := Path(folder, "run.twp"))
        return json.loads(process_output([sys.executable, "-m", "tilewright", "profile", "show", path, "--json"]))


def isolated(function: Callable[..., Any], *arguments: object) -> Any:
    """In a new process, with no plan or price cached. Its peak memory starts from the caller's, so call it early."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def on_all_cores(function: Callable[..., Any], cases: Iterable[tuple]) -> dict[tuple, Any]:
    """For simulated figures only: they do not depend on what else the host is doing."""
    with ProcessPoolExecutor(sized(min(os.cpu_count() or 1, 8), 1), multiprocessing.get_context("spawn")) as pool:
        futures = {case: pool.submit(function, *case) for case in dict.fromkeys(cases)}
        return {case: future.result() for case, future in futures.items()}


def example(name: str, **dims: int) -> Any:
    return tw.load(EXAMPLES / f"{name}.tw", dims)


def published(name: str) -> Path:
    return RECIPES / f"{name}-published.toml"


def run_afresh(program: Any, data: Any = None, **options: Any) -> Any:
    """A program keeps its timing from the search or an earlier run. A measured run has to simulate it again."""
    vars(program.built).pop("expected_timing", None)
    forget_results()
    for name, module in list(sys.modules.items()):
        if name.startswith(("tilewright.machine.", "tilewright.runtime.timing.")):  # the prices of calls, and routes
            for member in vars(module).values():
                if hasattr(member, "cache_clear"):
                    member.cache_clear()
    return tw.run(program, data, **options)


def fitting(*arguments: Any, **options: Any) -> Any:
    """`tw.compile`, or None if the plan does not fit in SRAM."""
    try:
        return tw.compile(*arguments, **options)
    except PlanTooBig:
        return None


def timed_cycles(*arguments: Any, **options: Any) -> int | None:
    """`tw.compile` and a timing-only run, or None if the plan does not fit."""
    program = fitting(*arguments, **options)
    return program and tw.run(program, timing_only=True).cycles


def change(before: float, after: float) -> str:
    return f"{after / before - 1 if after != before else 0:+.1%}"


def same_bits(a: Any, b: Any) -> bool:
    """Of the outputs of two results."""
    return all(a.outputs[name].tobytes() == b.outputs[name].tobytes() for name in a.outputs)


def least(figures: Iterable[int | None]) -> int | None:
    return min((figure for figure in figures if figure is not None), default=None)
