"""What the release's search finds, as JSON: release_plans.py SOURCES CASES.

It runs in the release's own environment. A case is the seed of a random graph, or a file, dims, a machine and tiles.
"""

import json
import runpy
import sys
from pathlib import Path

import tilewright as tw


def planned(sources: Path, case: int | list) -> dict:
    if isinstance(case, int):
        _, text, machine = runpy.run_path(str(sources / "tests/random_graphs.py"))["random_case"](case)
        graph, model, name, tiles = tw.parse(text), {"text": text}, machine.name, machine.tiles
    else:
        file, dims, name, tiles = case
        graph, model = tw.load(file, dims), {"file": file, "dims": dims}
    program = tw.compile(graph, tw.load_machine(machine_file := sources / f"machine/{name}.toml", tiles))
    cycles = tw.run(program, timing_only=True).cycles
    return {**model, "machine": str(machine_file), "tiles": tiles, "recipe": program.recipe, "cycles": cycles}


if __name__ == "__main__":
    print(json.dumps([planned(Path(sys.argv[1]), case) for case in json.loads(sys.argv[2])]))
