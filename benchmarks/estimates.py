"""The planner's estimate against the simulation, for every example."""

from harness import EXAMPLES, Row, example, limit, on_all_cores, sized

import tilewright as tw

ON_THE_MESH = {"knn": "4x4", "lu": "8x8", "matmul": "8x8", "qr": "8x8"}


def _where(name: str) -> tuple[str, ...]:
    return ("wse2", ON_THE_MESH[name]) if name in ON_THE_MESH else ("wormhole" if "bfp" in name else "ipu21",)


def _both(name: str) -> tuple[int, int]:
    program = tw.compile(example(name), tw.load_machine(*_where(name)))
    return program.estimate, tw.run(program, timing_only=True).cycles


def measure():
    # The slowest search goes first, so that the others run beside it.
    names = sorted((path.stem for path in EXAMPLES.glob("*.tw")), key=lambda name: name != "siglip")
    found = on_all_cores(_both, [(name,) for name in names[sized(0, 1) :]])
    for (name,), (estimate, simulated) in sorted(found.items()):
        what = f"`{name}.tw` on {', '.join(_where(name))}: {estimate:,} estimated, {simulated:,} simulated"
        yield Row(what, 100 * abs(estimate / simulated - 1), "%", target=limit(5))
