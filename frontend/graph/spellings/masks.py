"""What the mask of a spelled-out attention means: a causal limit, keys to keep, or numbers to add."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from tilewright.base.arrays import Shape
from tilewright.base.dtypes import BOOL, I32
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.graph.spellings.search import Matcher
from tilewright.ops.views import with_rank

LOW = -1e4  # A score as low as this has no weight beside an ordinary one. It is the mildest fill in common use.
_DEEPEST = 8  # sums and views in an index
_QUERY, _KEY, _ONE = -2, -1, 0
# Factors of the position along an axis (counted from the end), of 1, and of i32 scalars.
_Sum: TypeAlias = Counter[int | Value]


@dataclass(frozen=True)
class Mask:
    """A bool `tensor` chooses between a score and `fill`. Any other is added. Both are then multiplied by `scale`."""

    tensor: Value
    scores: Shape
    scale: float
    fill: float = -np.inf
    keeps: bool = True  # where the tensor is true


class Pattern(NamedTuple):
    """Of a constant mask that only keeps and drops keys."""

    is_exact: bool  # what it drops becomes -inf
    leaves_keys: bool  # to every query
    offset: int | None  # if it is causal


class Masks:
    def __init__(self, search: Matcher) -> None:
        self._search = search
        self._patterns: dict[tuple[object, ...], Pattern | None] = {}

    def as_choice(self, mask: Mask) -> Mask:
        """To add `where(c, 0, -inf)` is to choose by c."""
        search = self._search
        for condition, keeps, kept, dropped in search.choices(search.before_broadcasts(mask.tensor)):
            is_usable = keeps or condition not in search.varying  # only the host can negate it
            if search.number(kept) == 0 and search.number(dropped) == -np.inf:
                choice = Mask(condition, mask.scores, mask.scale, keeps=keeps)
                return choice if is_usable or self.compared_offset(choice) is not None else mask
        return mask

    def compared_offset(self, mask: Mask) -> int | Value | None:
        """The offset of a mask that says `key <= query + offset`, in any arrangement."""
        condition, keeps = self._search.before_broadcasts(mask.tensor), mask.keeps
        while True:
            earlier = self._search.reshaped_from(condition)
            if negated := self._search.operands(condition, "not"):
                condition, keeps = negated[0], not keeps
            elif earlier and earlier.shape[-2:] == condition.shape[-2:]:
                condition = earlier
            else:
                break
        node = self._search.maker.get(condition)
        if node is None or node.op not in ("le", "lt", "ge", "gt") or condition.shape[-1:] != mask.scores[-1:]:
            return None
        less, more = map(self._sum, node.operands[:: 1 if (node.op in ("le", "lt")) == keeps else -1])
        if less is None or more is None:
            return None
        more.subtract(less)
        constant = more.pop(_ONE, 0) - ((node.op in ("lt", "gt")) == keeps)
        if more.pop(_KEY, 0) != -1 or more.pop(_QUERY, 0) != (mask.scores[-2] > 1):
            return None
        match [term for term in more.items() if term[1]]:
            case [] if 0 <= constant <= I32.largest:
                return constant
            case [(Value() as scalar, 1)] if constant == 0:
                return scalar
        return None

    def _sum(self, value: Value, depth: int = _DEEPEST) -> _Sum | None:
        search, node = self._search, self._search.maker.get(value)
        if value.dtype != I32 or not depth:
            return None
        if (number := search.number(value)) is not None:
            return Counter({_ONE: int(number)})
        if node is None or not value.shape:
            return None if value.shape else Counter({value: 1})
        if node.op == "arange":
            return Counter({_KEY: 1})
        if node.op == "broadcast":
            return self._sum(node.operands[0], depth - 1)
        if earlier := search.reshaped_from(value):
            before, after = (_long_axes(each.shape) for each in (earlier, value))
            terms = self._sum(earlier, depth - 1) if [*before.values()] == [*after.values()] else None
            moved: dict[int | Value, int] = dict(zip(before, after, strict=False))
            return None if terms is None else Counter({moved.get(term, term): n for term, n in terms.items()})
        total: _Sum = Counter()
        for operand, sign in zip(node.operands, node.record.signs, strict=False):
            if (terms := self._sum(operand, depth - 1)) is None:
                return None
            total.update({term: sign * factor for term, factor in terms.items()})
        return total if node.record.signs else None

    def pattern(self, mask: Mask) -> Pattern | None:
        tensor = self._search.before_broadcasts(mask.tensor)
        if tensor not in self._search.constants:
            return None
        key = self._search.constants[tensor], mask.scores[-2:], mask.scale, mask.fill, mask.keeps
        if key not in self._patterns:
            self._patterns[key] = self._evaluated(tensor, mask)
        return self._patterns[key]

    def _evaluated(self, tensor: Value, mask: Mask) -> Pattern | None:
        if (array := self._search.array(tensor)) is None:
            return None
        array = array.reshape(with_rank(array.shape, len(mask.scores)).shape)
        kept = array == (mask.keeps if tensor.dtype == BOOL else 0)
        fill = mask.fill if tensor.dtype == BOOL else float(array.max(where=~kept, initial=-np.inf))
        if not fill * mask.scale <= LOW:
            return None
        queries, keys = mask.scores[-2:]
        offset = int(np.broadcast_to(kept[(0,) * (kept.ndim - 1)], keys).sum()) - 1
        is_causal = offset >= 0 and kept.shape[-2:] == (queries, keys)
        is_causal = is_causal and bool((kept == np.tri(queries, keys, offset, bool)).all())
        return Pattern(fill == -np.inf, bool(kept.any(axis=-1).all()), offset if is_causal else None)


def _long_axes(shape: Shape) -> dict[int, int]:
    return {axis - len(shape): length for axis, length in enumerate(shape) if length != 1}
