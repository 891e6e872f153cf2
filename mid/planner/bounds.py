"""How much better than its quote an option could turn out, as the drafts so far have shown."""

from dataclasses import dataclass, field

DRIFT = 0.02  # of a site's cycles: how far an option's worth may move when the decisions around it do


@dataclass
class Record:
    """Of one decision of one table. An option's `bias` is what its quote missed, against those of the others."""

    bias: dict[str, float] = field(default_factory=dict)
    surprise: dict[str, float] = field(default_factory=dict)
    tries: dict[str, int] = field(default_factory=dict)
    misses: list[float] = field(default_factory=list)  # of the quotes, at each option's first draft
    gain: float = 0  # the most that a first draft has beaten its forecast by
    failures: int = 0  # first drafts since one improved the plan

    def forecast(self, old: str, new: str, quoted: float) -> float:
        """What a change of option will add, if the quotes say this much. They are corrected where they keep failing."""
        if new in self.bias:
            return quoted + self.bias[new] - self.bias.get(old, 0)
        return quoted + (max(min(self.misses[-3:]), 0) if self.failures >= 3 else 0)

    def learn(self, old: str, new: str, surprise: float, has_improved: bool) -> None:
        if new not in self.tries:
            surprise += self.forecast(old, new, 0)
            self.misses.append(surprise)
            self.gain, self.failures = max(self.gain, -surprise), 0 if has_improved else self.failures + 1
        self.bias[new], self.surprise[new] = self.bias.get(new, self.bias.setdefault(old, 0)) + surprise, abs(surprise)
        self.tries[new] = self.tries.get(new, 0) + 1
        self.tries.setdefault(old, 1)

    def error(self, prior: float) -> float:
        """To expect of a new option's quote. The `prior` counts as one draft, and so bounds what any other adds."""
        return (prior + sum(min(abs(miss), 3 * prior) for miss in self.misses)) / (1 + len(self.misses))

    def drift(self, option: str, cycles: int) -> float:
        """To expect of an option that was drafted before, at a site of so many cycles."""
        return max(self.surprise.get(option, 0) / 3, DRIFT * cycles) / self.tries[option]
