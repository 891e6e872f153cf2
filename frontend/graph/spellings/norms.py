"""RMSNorm, which is `x / sqrt(mean(x * x) + eps) * scale`, and LayerNorm, which centres x first and adds a bias."""

import math
from collections.abc import Iterator

import numpy as np

from tilewright.frontend.graph.ir import Idiom, Value
from tilewright.frontend.graph.spellings.search import Matcher, Replacement
from tilewright.ops.views import with_rank


def norms_around(search: Matcher, quotient: Value) -> Iterator[Idiom | None]:
    """The norms that divide by their root here, the longest first."""
    for numerator, root_of in _over_roots(search, quotient):
        mean_square, eps = _without_eps(search, root_of)
        mean_square, squared_means = _without_squared_mean(search, mean_square)
        square = _averaged(search, mean_square)
        factors = _factors(search, square) if square and square.type == quotient.type else ()
        if not factors:
            continue
        scaled = [(a, b) for a, b in search.either_order(numerator, "mul") if _is_vector(b, quotient)]
        for rows, scale in ((numerator, None), *scaled):
            x = _uncentred(search, rows)
            if squared_means:
                sources = [*factors, *(_averaged(search, search.before_reshapes(mean)) for mean in squared_means)]
            else:
                sources = [_uncentred(search, factor) for factor in factors]
            if x and all(source is x for source in sources):
                yield _norm(search, quotient, x, scale, eps, is_centred=True)
            if not squared_means and all(factor is rows for factor in factors):
                yield _norm(search, quotient, rows, scale, eps, is_centred=False)


def _norm(search: Matcher, last: Value, x: Value, scale: Value | None, eps: float, is_centred: bool) -> Idiom | None:
    bias = None
    if scale is None:
        last, scale = _followed_by(search, last, "mul")
    if is_centred:
        last, bias = _followed_by(search, last, "add")
    members = search.members(last, [each for each in (x, scale, bias) if each])
    if not members or x not in search.varying or not x.type.elements:
        return None
    new, row = Replacement(search, last), x.shape[-1:]
    vectors = [
        new.reshaped(given, row) if given else new.broadcast(new.literal(neutral, x.dtype), row)
        for given, neutral in ((scale, 1), (bias, 0))[: 1 + is_centred]
    ]
    return new.idiom(members, "layernorm" if is_centred else "rmsnorm", x, *vectors, eps=eps)


def _followed_by(search: Matcher, value: Value, op: str) -> tuple[Value, Value | None]:
    """The result of `op` with a vector, and that vector, if nothing else reads the value."""
    if (reader := search.only_reader(value)) and reader.result.type == value.type:
        for first, vector in search.either_order(reader.result, op):
            if first is value and vector is not value and _is_vector(vector, value):
                return reader.result, vector
    return value, None


def _is_vector(value: Value, rows: Value) -> bool:
    return value.shape[-1:] == rows.shape[-1:] == (value.type.elements,)


def _per_row(search: Matcher, statistic: Value, rows: Value) -> Value | None:
    """What the statistic was before any views, if each row meets one entry of it."""
    statistic = search.before_broadcasts(statistic)
    is_column = with_rank(statistic.shape, len(rows.shape)).shape == (*rows.shape[:-1], 1)
    return search.before_reshapes(statistic) if is_column else None


def _as_power(search: Matcher, value: Value) -> tuple[Value, float]:
    """A base and an exponent, through every root and reciprocal."""
    exponent = 1.0
    while node := search.maker.get(value := search.before_reshapes(value)):
        base, step = node.operands[0] if node.operands else value, {"sqrt": 0.5, "rsqrt": -0.5}.get(node.op)
        if node.op == "pow":
            step = search.number(node.operands[1])
        elif node.op == "div" and search.number(base) == 1:
            base, step = node.operands[1], -1
        if step is None or step not in (0.5, -0.5, -1) or base.type.elements != value.type.elements:
            break
        value, exponent = base, exponent * step
    return value, exponent


def _over_roots(search: Matcher, value: Value) -> Iterator[tuple[Value, Value]]:
    """Each way to read the value as a / sqrt(b), with one b for each row."""
    readings = [(a, b, -0.5) for a, b in search.either_order(value, "mul")]
    if quotient := search.operands(value, "div"):
        readings.append((quotient[0], quotient[1], 0.5))
    for numerator, factor, wanted in readings:
        if numerator.type == value.type and (statistic := _per_row(search, factor, value)):
            base, exponent = _as_power(search, statistic)
            if exponent == wanted:
                yield numerator, base


def _without_eps(search: Matcher, value: Value) -> tuple[Value, float]:
    for rest, literal in search.either_order(value, "add"):
        eps = search.number(literal)
        if eps is not None and 0 <= eps < math.inf and rest.type.elements == value.type.elements:
            return search.before_reshapes(rest), float(str(np.float32(eps)))  # the shortest digits read best
    return value, 0.0


def _without_squared_mean(search: Matcher, variance: Value) -> tuple[Value, tuple[Value, ...]]:
    """A variance may be spelled `mean(x * x) - mean(x) * mean(x)`: its first term, and the factors of its second."""
    parts = search.operands(variance, "sub")
    if parts and parts[0].type == parts[1].type and (means := _factors(search, search.before_reshapes(parts[1]))):
        return search.before_reshapes(parts[0]), means
    return variance, ()


def _averaged(search: Matcher, value: Value) -> Value | None:
    """The tensor of whose rows these are the means."""
    readings: list[tuple[Value, str, Value | None, int]] = [(value, "mean", None, 0)]
    readings += [(total, "sum", factor, -1) for total, factor in search.either_order(value, "mul")]
    if quotient := search.operands(value, "div"):
        readings.append((quotient[0], "sum", quotient[1], 1))
    for total, op, literal, exponent in readings:
        for x in search.operands(total := search.before_reshapes(total), op):
            is_by_rows = search.maker[total].attrs["axes"] == (len(x.shape) - 1,) and x.shape[-1]
            if not is_by_rows or total.type.elements != value.type.elements:
                continue
            if literal is None or search.number(literal) == x.dtype.round(np.asarray(float(x.shape[-1]) ** exponent)):
                return x
    return None


def _factors(search: Matcher, square: Value) -> tuple[Value, ...]:
    power = search.operands(square, "pow")
    return power[:1] if power and search.number(power[1]) == 2 else search.operands(square, "mul")


def _uncentred(search: Matcher, value: Value) -> Value | None:
    """The x of `x - mean(x)`."""
    if parts := search.operands(value, "sub"):
        x, means = parts[0], _per_row(search, parts[1], parts[0])
        return x if means and _averaged(search, means) is x else None
    return None
