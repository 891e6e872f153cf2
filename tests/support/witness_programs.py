"""Low programs written by hand, with times and traffic but no memory, for the timing engines and their witnesses."""

from dataclasses import replace

import numpy as np

from tilewright.base.dtypes import F32
from tilewright.base.tokens import Wait
from tilewright.low import program as low
from tilewright.low.messages import Messages, Receives, Sends
from tilewright.machine.fabrics.patterns import Multicast, area, shift
from tilewright.ops.kernel import Input, Kernel, StageResult, stage
from tilewright.runtime.timing.charges import Charges, Work
from tilewright.runtime.timing.engines import time_program


class Sketch(Charges):
    """Collects steps, and charges each call the cycles that it was given."""

    def __init__(self, machine):
        super().__init__(machine, {})
        self.machine, self.steps, self.labels, self.works, self.open = machine, [], [], {}, []

    def _label(self, kind):
        self.labels.append(low.Label(len(self.labels), kind, kind, (), (), 0, 1))
        return self.labels[-1]

    def call(self, cycles_by_tile, streamed=False, launch=0):
        tiles, cycles = np.array(sorted(cycles_by_tile.items())).T
        kernel = Kernel((stage("combine", [Input(0)], F32, streamed=streamed),), (StageResult(0),))
        self.steps.append(low.Call(self._label("compute"), kernel, tiles, (), 0 * tiles, 0 * tiles, (), ()))
        self.works[self.steps[-1]] = Work(tiles, cycles, np.minimum(launch, cycles), 0 * tiles, 0 * tiles, 0, ())
        return self

    def start(self, *parts, **options):
        label, parts = self._label("move"), tuple(replace(each, network=n % 2) for n, each in enumerate(parts))
        self.steps.append(low.Exchange(label, parts, token=f"t{label.number}", **options))
        self.open += [Wait(self.steps[-1].token, until) for until in ("arrived", "sent")]
        return self

    def relay(self, index, tiles, legs, **options):
        """Each leg is a pattern and the bytes of its messages."""
        label, nowhere = self._label("move"), low.Address("", np.zeros(tiles.size, int))
        legs = tuple(low.LegMessages(pattern, nowhere, nowhere, size) for pattern, size in legs)
        self.steps.append(low.RelayExchange(label, index, tiles, legs, token=f"t{label.number}", **options))
        self.open += [Wait(self.steps[-1].token, until) for until in ("arrived", "sent")]
        return self

    def wait(self, *waits):
        """For these, or else for everything."""
        for wait in waits or list(self.open):
            self.steps.append(wait)
            self.open.remove(wait if wait.until == "sent" else Wait(wait.token, "arrived"))
        return self

    def exchange(self, *parts, **options):
        """As a compiled move is: after the sends before it, and waited for until it has arrived."""
        self.wait().start(*parts, **options)
        return self.wait(Wait(self.steps[-1].token, "first word" if options.get("stream") else "arrived"))

    def repeat(self, count, first=0, index=None):
        """The steps from `first` on, before which nothing may be in flight."""
        self.wait()
        self.steps[first:] = [low.Loop(index or f"i{len(self.steps)}", count, tuple(self.steps[first:]))]
        return self

    def work(self, step, execution=0):
        return self.works[step]

    @property
    def program(self):
        return low.TileProgram(self.machine, {}, (), (), (*self.steps, *self.open), (), tuple(self.labels))

    def time(self):
        return time_program(self.program, self)


def part(*flows, unsent=()):
    """Each flow is (sender, receivers, bytes of a message[, messages]). Those in `unsent` are only waited for."""
    audiences = list(dict.fromkeys(tuple(flow[1]) for flow in (*flows, *unsent)))
    rows = [
        (sender, audiences.index(tuple(to)), size, *(count or [1])) for sender, to, size, *count in (*flows, *unsent)
    ]
    sender, audience, size, count = np.array(rows).T
    sends = Sends(*(column[: len(flows)] for column in (sender, audience, 0 * size, size, count, size, size)))
    nowhere = low.Address("", 0 * size)
    receives, own = Receives(sender, audience, size * count), np.arange(len(flows))
    return low.Transfers(Messages(sends, receives, sends.sender, np.array(audiences), own, 0 * own), nowhere, nowhere)


def random_sketch(rng, machine, passes=2):
    sketch, tiles = Sketch(machine), range(machine.tile_count)

    def random_part():
        width, order = rng.randint(1, min(3, len(tiles))), rng.sample(tiles, len(tiles))
        audiences = [order[start : start + width] for start in range(0, len(order) - width + 1, width)]
        pairs = [(sender, audience) for sender in tiles for audience in audiences]
        chosen = rng.sample(pairs, rng.randint(1, min(len(pairs), 10)))
        return part(*((*pair, 4 * rng.choice([1, 1, 2, 5, 5, 12]), rng.choice([1, 1, 3])) for pair in chosen))

    quiet = [0]  # where nothing is in flight
    for _ in range(rng.randint(1, 7)):
        if rng.random() < 0.45:
            busy = rng.sample(tiles, rng.randint(1, len(tiles)))
            sketch.call({tile: rng.randint(1, 30) for tile in busy}, rng.random() < 0.4, rng.randrange(4))
        else:
            parts, switched = [random_part() for _ in range(rng.choice([1, 1, 2, 3]))], rng.random() < 0.2
            if rng.random() < 0.4:
                sketch.start(*parts, switched=switched)
            else:
                sketch.exchange(*parts, switched=switched, stream=(stream := rng.random() < 0.3))
                if stream:
                    sketch.call({tile: rng.randint(1, 30) for tile in tiles}, True, rng.randrange(4))
        while sketch.open and rng.random() < 0.3:
            sketch.wait(rng.choice(sketch.open))
        if rng.random() < 0.1:
            quiet = quiet[: rng.randint(1, len(quiet))]
            sketch.repeat(passes, quiet[-1])
        quiet += [len(sketch.steps)] * (not sketch.open)
    return sketch


def random_relays(rng, machine, passes):
    """A loop of calls, shifts and multicasts on a grid, whose ends may change from pass to pass."""
    sketch, (width, height) = Sketch(machine), machine.grid
    tiles = np.arange(width * height).reshape(height, width)[rng.randrange(2) * (height > 2) :]
    if rng.random() < 0.3:
        tiles = tiles[np.ix_(*(rng.sample(range(n), n) for n in tiles.shape))]
    rows, columns = shape = tiles.shape
    turns, draws = rng.choice([1, passes]), np.random.default_rng(rng.getrandbits(32))

    def somewhere():
        if rng.random() < 0.6:
            return area(shape)
        first, last = np.sort(draws.integers(0, columns + 1, (2, turns, rng.choice([1, rows]))), axis=0)
        return area(shape, draws.random((turns, rows)) < 0.8, first, last)

    def pattern(kind):
        if kind == "shift":
            return shift(somewhere(), rng.randint(-1, 1), rng.randint(-1, 1))
        if kind == "rows":
            column = draws.integers(0, columns, (turns, 1))
            return Multicast(1, area(shape, first=column, last=column + 1), somewhere())
        return Multicast(0, area(shape, np.arange(rows) == draws.integers(0, rows, (turns, 1))), somewhere())

    sketch.call({tile: rng.randint(1, 40) for tile in range(machine.tile_count)})
    for _ in range(rng.randint(1, 3)):
        kinds = rng.choices(rng.choice([["shift"], ["rows", "columns"], ["shift", "rows"]]), k=rng.randint(1, 2))
        legs = [(pattern(kind), 4 * rng.choice([1, 3, 9])) for kind in kinds]
        sketch.relay("pass", tiles, legs, switched=rng.random() < 0.1)
        if rng.random() < 0.4:
            sketch.wait(sketch.open[-2])
        cycles = rng.randint(1, 40)
        sketch.call({tile: cycles + rng.choice([0, 0, 0, 7]) for tile in tiles.ravel().tolist()})
        if rng.random() < 0.6:
            sketch.wait()
    return sketch.repeat(passes, 1, "pass")
