"""The values of a run on several chips: one device for each, which all take each step before any takes the next."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.cursors import CHIP
from tilewright.base.tokens import Wait
from tilewright.low.program import LinkExchange, LinkPart, Passes, executed
from tilewright.runtime.values.calls import Findings
from tilewright.runtime.values.device import Device
from tilewright.runtime.values.memory import POISON


def run_in_lockstep(
    devices: Sequence[Device], watch: bool = False, advance: Callable[[], None] = lambda: None
) -> Iterator[tuple[int, str, Array]]:
    """As a device's `run`, with the chip that made each value."""
    for device in devices:
        device.findings = Findings()
    for step, passes in executed(devices[0].program.steps):
        if isinstance(step, Wait):
            continue
        if isinstance(step, LinkExchange):
            for part in step.parts:
                _cross(devices, part, passes)
        else:
            for chip, device in enumerate(devices):
                for name, array in device.execute(step, {**passes, CHIP: chip}, watch).items():
                    yield chip, name, array
        advance()


def _cross(devices: Sequence[Device], part: LinkPart, passes: Passes) -> None:
    sources = [own.read_bits(part.source, {**passes, CHIP: chip}) for chip, own in enumerate(devices)]
    arrived: dict[int, dict[int, Array]] = defaultdict(dict)
    for sender, receiver in part.pairs:
        own = sources[sender].reshape(part.shape)
        arrived[receiver][sender] = (
            own if part.scattered is None else np.split(own, len(devices), part.scattered)[receiver]
        )
    for chip, device in enumerate(devices):
        if not (pieces := list(arrived[chip].values())):
            bits = np.zeros(part.target.shape, sources[0].dtype)
        elif part.gathered is None:
            [bits] = pieces
        else:
            unwritten = np.full(pieces[0].nbytes, POISON, np.uint8).view(pieces[0].dtype).reshape(pieces[0].shape)
            bits = np.concatenate(
                [arrived[chip].get(sender, unwritten) for sender in range(len(devices))], part.gathered
            )
        device.write_bits(part.target, np.ascontiguousarray(bits).reshape(part.target.shape), passes)
