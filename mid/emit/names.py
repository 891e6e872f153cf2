"""Tensors of one name share their memory, so each new tensor of a plan needs a name of its own."""


class Names:
    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def fresh(self, name: str) -> str:
        """The name itself if it is free, and otherwise with a number that makes it so."""
        own = name
        while own in self._uses:
            self._uses[name] += 1
            own = f"{name} ({self._uses[name]})"
        self._uses[own] = 1
        return own
