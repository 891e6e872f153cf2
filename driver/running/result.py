"""What a run gives."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from tilewright.base.arrays import Array
from tilewright.base.errors import listing
from tilewright.runtime.profile import cards
from tilewright.runtime.profile.manifest import Check, Manifest
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.timing.charges import Counted


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A timing-only run has no outputs, and `check` is None unless one was asked for."""

    outputs: dict[str, Array]
    cycles: int
    clock_hz: float
    record: Callable[..., Profile]
    check: Check | None = None
    counted: Counted = field(default_factory=dict)  # what the data decided

    @property
    def seconds(self) -> float:
        """Simulated device time, at the machine's clock."""
        return self.cycles / self.clock_hz

    @property
    def kernel_seconds(self) -> float:
        """Without the gaps between its programs, as a vendor's profiler counts it."""
        return self.unpriced().kernel_seconds or 0.0

    @cached_property
    def profile(self) -> Profile:
        """Made when it is asked for: it prices every listed option, which can take longer than the run."""
        return self.record()

    def unpriced(self) -> Profile:
        """A profile whose decisions may list no options."""
        return self.profile if "profile" in vars(self) else self.record(priced=False)

    def with_manifest(self, manifest: Manifest) -> "Result":
        profile = replace(self.profile, manifest=manifest)
        return replace(self, record=lambda priced=True: profile)

    def __repr__(self) -> str:
        time = cards.timed(self.cycles, self.clock_hz)
        return f"<Result: {time}; outputs {listing(self.outputs, 3)}; {cards.checked(self.check)}>"

    def _repr_html_(self) -> str:
        """Showing a result does not make its profile."""
        outputs = [(name, str(array.dtype), str(list(array.shape))) for name, array in self.outputs.items()]
        table = [("output", "type", "shape"), *outputs[: cards.MOST_ROWS]] if outputs else []
        return cards.card(cards.timed(self.cycles, self.clock_hz), cards.check_facts(self.check), table)

    def __getstate__(self) -> dict[str, Any]:
        """A result that goes to another process takes its profile along, and leaves the program behind."""
        return {**vars(self), "profile": self.profile, "record": None, "counted": {}}
