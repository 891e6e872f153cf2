"""Today's search against the release's, in simulated cycles, on the release's models and machine files."""

import json
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import release
from estimates import ON_THE_MESH
from harness import QUICK, Row, Table, limit, on_all_cores, process_output, ratio, sized
from minilm import TOKENS, model_file

import tilewright as tw

SEEDS = range(sized(200, 6))
SEEDS_AT_ONCE = 25
TOLERANCE = 1.01


class Cycles(NamedTuple):
    released: int
    replayed: int
    searched: int

    @property
    def ratio(self) -> float:
        """A graph that only passes its input on takes no cycles."""
        return max(self.searched, 1) / max(self.replayed, 1)

    @property
    def ratio_to_released(self) -> float:
        return max(self.searched, 1) / max(self.released, 1)


def _today(plan: dict) -> Cycles:
    graph = tw.parse(plan["text"]) if "text" in plan else tw.load(plan["file"], plan["dims"])
    machine = tw.load_machine(plan["machine"], plan["tiles"])
    programs = tw.compile(graph, machine, recipe=plan["recipe"], effort=0), tw.compile(graph, machine)
    return Cycles(plan["cycles"], *(tw.run(program, timing_only=True).cycles for program in programs))


def _compared(python: Path, cases: str) -> list[Cycles]:
    plans = process_output([python, Path(__file__).with_name("release_plans.py"), release.sources(), cases])
    return list(map(_today, json.loads(plans)))


def _models() -> dict[str, tuple]:
    models = {}
    for path in sorted((release.sources() / "examples").glob(sized("*.tw", "[fq]*.tw"))):
        machine, tiles = ("wse2", ON_THE_MESH[path.stem]) if path.stem in ON_THE_MESH else ("ipu21", None)
        models[f"`{path.name}` on {machine}"] = (str(path), {}, machine, tiles)
    if not QUICK:
        models["MiniLM on ipu21"] = (model_file(), {"batch_size": 1, "sequence_length": TOKENS}, "ipu21", None)
    return models


def measure():
    models, python = _models(), release.python()
    batches = [[model] for model in models.values()]
    batches += [list(SEEDS[first : first + SEEDS_AT_ONCE]) for first in SEEDS[::SEEDS_AT_ONCE]]
    results = on_all_cores(_compared, [(python, json.dumps(batch)) for batch in batches]).values()
    names = [*models, *(f"random graph {seed}" for seed in SEEDS)]
    found = dict(zip(names, (cycles for batch in results for cycles in batch), strict=True))

    shown = [name for name, each in found.items() if name in models or each.ratio > TOLERANCE]
    header = ["Model", "The release", "Its recipe, replayed", "Today's search", "To the replay"]
    yield Table(header, [(name, *found[name], f"{found[name].ratio:.3f}") for name in shown])
    for what, members in (("models", models), ("random graphs", names[len(models) :])):
        ratios = {name: found[name].ratio for name in members}
        worst = max(ratios, key=ratios.get)
        slower = sum(each > TOLERANCE for each in ratios.values())
        yield Row(f"Of {len(ratios)} {what}, those over 1% slower", slower, target=limit(0))
        yield Row(f"The worst, {worst}", found[worst].searched, "cycles", found[worst].replayed, "", ratio(TOLERANCE))
        yield Row("Their mean gain", 100 * (1 - geometric_mean(ratios.values())), "%")
    direct = [each.ratio_to_released for each in found.values()]
    yield (
        f"Against the release's own figures, with no replay, {sum(each > TOLERANCE for each in direct)} of all "
        f"{len(direct)} are over 1% slower, the worst ratio is {max(direct):.3f}, and the mean gain "
        f"{1 - geometric_mean(direct):.1%}."
    )
