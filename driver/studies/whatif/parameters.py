"""Which of a machine's parameters is worth most: each is made twice as good."""

from collections import Counter
from collections.abc import Iterator

from tilewright.machine.loading import parameters, to_fields
from tilewright.runtime.profile.naming import Place
from tilewright.studies.whatif.trials import Baseline, Proposal

LEAST_SHARE = 0.01  # of the critical path: a law that has less cannot matter
UNTIMED = ("fidelity.", "host.", "laws.", "rates.", "peak_flop_per_cycle.", "runtime.idle_")


def proposals(baseline: Baseline) -> Iterator[Proposal]:
    machine = baseline.program.order.machine
    fields = dict(parameters(to_fields(machine)))
    unused = ("launch_cycles",) if machine.dispatcher else ("runtime.",)
    for key, value in fields.items():
        if isinstance(value, int | float) and value and not key.startswith((*UNTIMED, *unused)):
            if key.endswith("_per_cycle"):
                yield _setting(key, value, 2 * value)
            elif key.endswith("_cycles"):
                yield _setting(key, value, value // 2 if isinstance(value, int) else value / 2)
    on_path = Counter[str]()
    for source, cycles in baseline.exposure.on_path.items():
        if source.aspect in ("work", "launch"):
            on_path[f"laws.{source.law}.{source.aspect}"] += round(cycles)
    for key, cycles in on_path.most_common():
        if cycles >= LEAST_SHARE * baseline.result.cycles and key in fields:
            yield Proposal({key: f"({fields[key]}) / 2"}, "halved", Place(key), are_pins=False)


def _setting(key: str, value: float, better: float) -> Proposal:
    return Proposal({key: str(better)}, f"{value:g} -> {better:g}", Place(key), are_pins=False)
