"""When a transfer is done, at every level: a `Start` gives a token, and `Wait`s name it.

Until a tile has waited for a transfer to have `arrived`, it may not touch the targets, and until it has waited for
it to have been `sent`, it may not overwrite the sources. A wait for the `first word` hands the rest of the arrival
to the call that follows, which works on the words as they come, and cannot end before the last.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeAlias, TypeVar

from msgspec import Struct

from tilewright.base.errors import InvalidProgram

Until: TypeAlias = Literal["first word", "arrived", "sent"]
Touched = TypeVar("Touched")


@dataclass(frozen=True, eq=False, kw_only=True)
class Start:
    """A step that sets transfers off. On a fabric with colours, `switched` flows take turns on one."""

    token: str = ""
    switched: bool = False


class Wait(Struct, frozen=True):
    """It has no number of its own: its time counts towards the step that it holds up."""

    token: str
    until: Until

    def __str__(self) -> str:
        return f"wait until `{self.token}` has {'begun to arrive' if self.until == 'first word' else self.until}"


@dataclass
class InFlight(Generic[Touched]):
    """What the transfers that have started still read and write, by token, as a verifier walks a program."""

    sending: dict[str, Touched] = field(default_factory=dict)
    arriving: dict[str, Touched] = field(default_factory=dict)
    streaming: dict[str, Touched] = field(default_factory=dict)

    def start(self, token: str, sources: Touched, targets: Touched, where: str) -> None:
        if token in self.sending or token in self.arriving:
            raise InvalidProgram(f"{where} starts `{token}`, which is still in flight")
        self.sending[token], self.arriving[token] = sources, targets

    def wait(self, wait: Wait) -> Touched:
        """Gives what it releases."""
        side = self.sending if wait.until == "sent" else self.arriving
        if wait.token not in side:
            raise InvalidProgram(f"there is nothing in flight to {wait}")
        if wait.until == "first word":
            self.streaming[wait.token] = side[wait.token]
        return side.pop(wait.token)

    def enter(self, streamed: bool, where: str) -> None:
        """Before every step that is no `Wait`."""
        if self.streaming and not streamed:
            raise InvalidProgram(f"{where} follows only the first word of `{min(self.streaming)}`, and is no stream")
        self.streaming.clear()

    def barred(self, writes: bool) -> Iterator[tuple[str, Touched]]:
        """What a step may not read, or may not write, each with the `Wait` that it lacks."""
        yield from ((str(Wait(token, "arrived")), touched) for token, touched in self.arriving.items())
        if writes:
            yield from ((str(Wait(token, "sent")), touched) for token, touched in self.sending.items())

    @property
    def tokens(self) -> tuple[set[str], ...]:
        return set(self.sending), set(self.arriving), set(self.streaming)

    def require_same(self, before: tuple[set[str], ...], where: str) -> None:
        """At the end of a loop's body, which one walk then covers for every pass, or of the program."""
        if changed := set().union(*(now ^ then for now, then in zip(self.tokens, before, strict=True))):
            raise InvalidProgram(
                f"{where} does not end with the transfers in flight that it began with: `{min(changed)}`"
            )
