"""Each example's program hash, cycles and peak memory. Run this file, or `make replay`, to rewrite the table."""

import csv
from pathlib import Path

import pytest

import tilewright as tw
from tilewright.low.printer import fingerprint

TABLE = Path(__file__).with_name("replay.csv")
EXAMPLES = Path(__file__).parents[1] / "examples"
CASE = ("model", "dims", "machine", "tiles", "recipe")
MEASURED = ("program", "cycles", "peak_tile_bytes")


def read_rows():
    with TABLE.open(newline="") as file:
        return list(csv.DictReader(file))


def replay(row):
    dims = {name: int(value) for name, value in (pair.split("=") for pair in row["dims"].split())}
    machine = str(EXAMPLES / "machines" / row["machine"]) if row["machine"].endswith(".toml") else row["machine"]
    program = tw.compile(
        tw.load(EXAMPLES / row["model"], dims),
        tw.load_machine(machine, row["tiles"] or None),
        recipe=EXAMPLES / "recipes" / row["recipe"] if row["recipe"] else None,
        effort=0,
    )
    figures = (fingerprint(program.built.low), program.built.expected_timing.cycles, program.peak_tile_bytes)
    return row | dict(zip(MEASURED, map(str, figures), strict=True))


@pytest.mark.parametrize("row", read_rows(), ids=lambda row: "-".join(filter(None, map(row.get, CASE))))
def test_an_example_compiles_to_the_recorded_program(row):
    assert replay(row) == row, "if the change is meant, run `make replay` and commit tests/replay.csv"


@pytest.mark.parametrize(
    ("column", "pattern"), [("model", "*.tw"), ("recipe", "recipes/*.toml"), ("machine", "machines/*.toml")]
)
def test_every_example_has_a_row(column, pattern):
    assert {path.name for path in EXAMPLES.glob(pattern)} <= {row[column] for row in read_rows()}


if __name__ == "__main__":
    rows = [replay(row) for row in read_rows()]
    with TABLE.open("w", newline="") as file:
        writer = csv.DictWriter(file, CASE + MEASURED, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
