"""Greedy decoding with a checkpoint. One program takes the prompts, and its caches start one that takes a token."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from tilewright import api
from tilewright.base.arguments import require, require_named, require_path
from tilewright.base.arrays import Array, ceil_div
from tilewright.base.errors import Error
from tilewright.base.files import PathLike
from tilewright.compiling.compiler import Program
from tilewright.frontend.checkpoints.checkpoint import Checkpoint
from tilewright.frontend.checkpoints.location import is_checkpoint
from tilewright.frontend.checkpoints.tokenizer import Tokenizer
from tilewright.frontend.graph.ir import Graph
from tilewright.machine.description import Machine
from tilewright.running.result import Result

SLOTS_GRAIN = 32  # a page of rows, in which a library's attention takes keys


@dataclass(eq=False)
class Answer:
    """Of one prompt. `tokens` are the new ids, with the stop token if one came."""

    prompt: list[int]
    tokens: list[int] = field(default_factory=list)
    text: str = ""
    has_stopped: bool = False


class Generation:
    """It runs as it is iterated, and gives the first answer's text piece by piece. `result` is that of the last run."""

    def __init__(
        self,
        model: PathLike,
        prompts: Sequence[str],
        count: int,
        chat: bool,
        dims: Mapping[str, int],
        types: Mapping[str, str],
        compile: Callable[[Graph], Program],
        data: Mapping[str, Any] | None = None,
        seed: int | None = None,
    ) -> None:
        if not is_checkpoint(model):
            raise Error(f"{model} is not a checkpoint", help="name a folder with a config.json, or write hf:ORG/NAME")
        if count < 1:
            raise Error(f"cannot generate {count} tokens", help="ask for 1 or more")
        self._checkpoint = Checkpoint(model)
        self._tokenizer = Tokenizer(self._checkpoint.location)
        self.answers = [Answer(self._tokenizer.encode(prompt, chat)) for prompt in prompts]
        if not all(answer.prompt for answer in self.answers):
            raise Error("the prompt is empty", help="give it at least one token")
        self._count, self._compile, self._data, self._seed = count, compile, data, seed
        self._prefill, self._decode = self._graphs(dims, types)
        self._first, self._later, self._pieces = list[float](), list[float](), self._stream()
        self.result: Result | None = None

    def __iter__(self) -> Iterator[str]:
        return self._pieces

    def finish(self) -> "Generation":
        for _ in self:
            pass
        return self

    def time(self) -> "Generation":
        """With no values, and so with no text. Each run is timed with its cache full."""
        self.result = api.run(self._compile(self._prefill), timing_only=True)
        self._first = [self.result.seconds] * self._chunks
        if self._count > 1:
            self.result = api.run(self._compile(self._decode), timing_only=True)
            self._later = [self.result.seconds]
        return self

    @property
    def text(self) -> str:
        return self.answers[0].text

    @property
    def tokens(self) -> list[int]:
        return self.answers[0].tokens

    @property
    def first_token_seconds(self) -> float:
        return sum(self._first)

    @property
    def tokens_per_second(self) -> float | None:
        """Of each user, after the first token."""
        return len(self._later) / sum(self._later) if self._later else None

    @property
    def _chunks(self) -> int:
        return int(ceil_div(max(len(answer.prompt) for answer in self.answers), self._prefill.dims["T"]))

    def _graphs(self, dims: Mapping[str, int], types: Mapping[str, str]) -> tuple[Graph, Graph]:
        """A given `T` cuts the prompts into chunks, and a given `B` repeats them for more users."""
        lengths = {len(answer.prompt) for answer in self.answers}
        users, chunk = dims.get("B", len(self.answers)), dims.get("T", max(lengths))
        if users < len(self.answers) or chunk < 1 or "LOGITS" in dims:
            help = "leave them out; the prompts decide LOGITS"
            raise Error("B must be at least the number of prompts, T at least 1, and LOGITS cannot be given", help=help)
        needed = max(ceil_div(max(lengths), chunk) * chunk, max(lengths) + self._count - 1)
        if (slots := dims.get("S", ceil_div(needed, SLOTS_GRAIN) * SLOTS_GRAIN)) < needed:
            raise Error(
                f"the prompt and its answer need {needed} slots, and S is {slots}", help="raise S, or leave it out"
            )
        logits, shared = (
            1 if all(length % chunk == 0 for length in lengths) else chunk,
            {**dims, "B": users, "S": slots},
        )
        prefill = self._checkpoint.graph(shared | {"T": chunk, "LOGITS": logits}, types)
        return prefill, self._checkpoint.graph(shared | {"T": 1}, types)

    def _stream(self) -> Iterator[str]:
        shown = ""
        for _ in self.steps():
            # A letter may take several tokens, and decodes as U+FFFD until its last one.
            if (text := self.text.rstrip("\ufffd")).startswith(shown) and text != shown:
                yield text[len(shown) :]
                shown = text
        if rest := self.text[len(shown) :]:
            yield rest

    def steps(self) -> Iterator[None]:
        """In place of the text: it pauses after each token."""
        users = [self.answers[user % len(self.answers)] for user in range(self._prefill.dims["B"])]
        state = self._read_prompts(users)
        yield
        session = None
        for step in range(self._count - 1):
            if all(answer.has_stopped for answer in self.answers):
                return
            session = session or api.Session(
                self._compile(self._decode), {**(self._data or {}), **state}, seed=self._seed
            )
            inputs = {"tokens": [u.tokens[-1:] for u in users], "position": [len(u.prompt) + step for u in users]}
            self._choose(self._run(session, inputs, self._later)[:, 0])
            yield

    def _read_prompts(self, users: Sequence[Answer]) -> dict[str, Array]:
        """Gives the caches. A short prompt is padded, with keys that are overwritten before any query sees them."""
        session, chunk = api.Session(self._compile(self._prefill), self._data, seed=self._seed), self._prefill.dims["T"]
        padded, last = np.array([user.prompt + [0] * (self._chunks * chunk - len(user.prompt)) for user in users]), {}
        for start in range(0, padded.shape[1], chunk):
            inputs = {"tokens": padded[:, start : start + chunk], "position": [start] * len(users)}
            for user, logits in enumerate(self._run(session, inputs, self._first)):
                if start < (length := len(users[user].prompt)) <= start + chunk:
                    last[user] = logits[length - start - chunk - 1]
        self._choose(np.array([last[user] for user in range(len(users))]))
        return session.state

    def _run(self, session: api.Session, inputs: Mapping[str, Any], times: list[float]) -> Array:
        self.result = session.run(inputs)
        times.append(self.result.seconds)
        return self.result.outputs["logits"]

    def _choose(self, by_user: Array) -> None:
        penalty = self._tokenizer.repetition_penalty
        for answer, logits in zip(self.answers, by_user.astype(np.float32), strict=False):
            if answer.has_stopped:
                continue
            if not np.isfinite(logits).all():
                help = "a value may have overflowed f16, or a weight is not finite; `--type W=bf16` has f32's range"
                raise Error("the model's logits are not all finite", help=help)
            seen = answer.prompt + answer.tokens
            logits[seen] = np.where(logits[seen] < 0, logits[seen] * penalty, logits[seen] / penalty)
            answer.tokens.append(int(logits.argmax()))
            answer.text = self._tokenizer.decode(answer.tokens)
            answer.has_stopped = answer.tokens[-1] in self._tokenizer.stops


def generate(
    model: PathLike,
    prompt: str | Sequence[str],
    machine: Machine | PathLike | None = None,
    *,
    tokens: int = 32,
    chat: bool = True,
    dims: Mapping[str, int] | None = None,
    types: Mapping[str, str] | None = None,
    pins: Mapping[str, object] | None = None,
    effort: float = 1.0,
) -> Generation:
    """Answers a prompt, or several as so many users, with at most so many new `tokens`. Iterate it, or `finish` it."""
    require_path("model", model, "a checkpoint's folder, or hf:ORG/NAME")
    require("tokens", tokens, Integral, "an integer")
    require_named("dims", dims)
    require_named("types", types)
    for name, size in (dims or {}).items():
        require(f"dims[{name!r}]", size, Integral, "an integer")
    prompts = list(prompt) if isinstance(prompt, list | tuple) and prompt else [prompt]
    for each in prompts:
        require("prompt", each, str, "a string, or a list of strings")

    def compile(graph: Graph) -> Program:
        return api.compile(graph, machine, pins, effort=effort)

    return Generation(model, list(map(str, prompts)), tokens, chat, dims or {}, types or {}, compile)
