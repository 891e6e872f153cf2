"""What `ab` found of two runs. Both of its profiles keep it, so that it can be told again."""

from typing import Any

import msgspec
import xxhash
from msgspec.structs import replace

from tilewright.runtime.profile.manifest import Manifest, Verdict

FIELDS = (
    *("delta_interval", "seconds_interval", "too_close_to_call", "margin_cycles", "rests_on", "unmeasured", "retimed"),
    *("outputs_identical", "auto"),
)
NOT_A_PAIR = (
    "the interval on the real machine, and whether the outputs differ: only the two profiles of one `ab` keep those"
)


def with_verdict(a: Manifest, b: Manifest, found: dict[str, Any]) -> tuple[Manifest, Manifest]:
    """`found` has the `FIELDS`, of b - a."""
    pair = xxhash.xxh3_64_hexdigest(
        ascii([(run.program, run.cycles, run.machine, run.settings) for run in (a, b)]).encode()
    )
    verdict = msgspec.convert(found | {"pair": pair, "side": "a"}, Verdict)
    return replace(a, verdict=verdict), replace(b, verdict=replace(verdict, side="b"))


def verdict_of(a: Manifest, b: Manifest) -> dict[str, Any]:
    """The `FIELDS` of b - a, whichever of them was A, and what is lacking if they are null."""
    if not (a.verdict and b.verdict and a.verdict.side != b.verdict.side and a.verdict.pair == b.verdict.pair):
        return dict.fromkeys(FIELDS) | {"lacks": [NOT_A_PAIR]}
    found = msgspec.to_builtins(a.verdict if a.verdict.side == "a" else _turned(a.verdict))
    return {name: found[name] for name in FIELDS} | {"lacks": []}


def _turned(verdict: Verdict) -> Verdict:
    cycles, seconds, auto = verdict.delta_interval, verdict.seconds_interval, verdict.auto
    return replace(
        verdict,
        delta_interval=cycles and (-cycles[1], -cycles[0]),
        seconds_interval=seconds and (-seconds[1], -seconds[0]),
        rests_on=verdict.rests_on and tuple(replace(doubt, cycles=-doubt.cycles) for doubt in verdict.rests_on),
        auto=auto and replace(auto, same_as=auto.same_as and ("b" if auto.same_as == "a" else "a")),
    )
