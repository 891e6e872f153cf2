"""Attention, which is `softmax(q @ keys * scale + mask) @ v`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright.base.arrays import Shape
from tilewright.base.dtypes import BOOL, F32, I32, DType
from tilewright.frontend.graph.ir import Idiom, Node, Value
from tilewright.frontend.graph.spellings.masks import LOW, Mask, Masks
from tilewright.frontend.graph.spellings.search import Matcher, Replacement
from tilewright.ops.rules import with_length
from tilewright.ops.views import with_rank

_MOST_STEPS = 12  # between the first product and the softmax
_MOST_MASKS = 2  # a causal one, and another


@dataclass(frozen=True)
class _Scores:
    """A value on the way from the first product to the softmax, and what is done to it from there on."""

    value: Value
    scale: float = 1.0
    masks: tuple[Mask, ...] = ()


class _Heads(NamedTuple):
    """k or v without the `group` copies of each head: `base`, reshaped, transposed by `axes`, and given its `batch`."""

    base: Value
    shape: Shape
    axes: tuple[int, ...]
    batch: Shape
    group: int = 1


def attention_ending_at(search: Matcher, masks: Masks, product: Node) -> Iterator[Idiom | None]:
    weights, v = product.operands
    if weights.dtype != v.dtype or weights.shape[:-2] != product.result.shape[:-2] or not product.result.type.elements:
        return
    while earlier := _unchanged(search, weights, v.dtype) or _before_nan_guard(search, weights):
        weights = earlier
    for x in search.operands(weights, "softmax"):
        if search.maker[weights].attrs["axis"] == len(x.shape) - 1:
            for scores in _products(search, _Scores(x), v.dtype):
                yield _attention(search, masks, scores, v, _narrowed(search, product.result, v.dtype))


def _narrowed(search: Matcher, product: Value, dtype: DType) -> Value:
    """A product that gives its f32 sums has the type of `attention` only after a cast."""
    reader = search.only_reader(product)
    return reader.result if product.dtype == F32 != dtype and reader and reader.record.converts else product


def _unchanged(search: Matcher, value: Value, dtype: DType) -> Value | None:
    """What it was before a reshape of its batch axes, or a cast between the operands' type and f32."""
    earlier = search.reshaped_from(value) or next(iter(search.operands(value, "cast")), None)
    return earlier if earlier and earlier.shape[-2:] == value.shape[-2:] and earlier.dtype in (dtype, F32) else None


def _before_nan_guard(search: Matcher, value: Value) -> Value | None:
    """PyTorch exports `where(p != p, 0, p)`, which gives a query with no key the zeros that `attention` gives it."""
    if (parts := search.operands(value, "where")) and search.number(parts[1]) == 0 and parts[2].type == value.type:
        return parts[2] if search.operands(parts[0], "ne") == (parts[2], parts[2]) else None
    return None


def _unscaled(search: Matcher, value: Value) -> Iterator[tuple[Value, float]]:
    readings = [(x, search.number(factor)) for x, factor in search.either_order(value, "mul")]
    if (quotient := search.operands(value, "div")) and (divisor := search.number(quotient[1])):
        readings.append((quotient[0], 1 / divisor))
    return ((x, factor) for x, factor in readings if factor and 0 < factor < math.inf and x.type == value.type)


def _products(search: Matcher, scores: _Scores, dtype: DType, steps: int = _MOST_STEPS) -> Iterator[_Scores]:
    """Each way back to a product."""
    value = scores.value
    if not steps or value not in search.varying or len(scores.masks) > _MOST_MASKS:
        return
    if search.operands(value, "matmul"):
        yield scores
        return
    ways = [replace(scores, value=x, scale=scores.scale * factor) for x, factor in _unscaled(search, value)]
    if earlier := _unchanged(search, value, dtype):
        ways.append(replace(scores, value=earlier))
    masked = [(x, Mask(tensor, value.shape, scores.scale)) for x, tensor in search.either_order(value, "add")]
    for condition, keeps, x, other in search.choices(value):
        if (fill := search.number(other)) is not None and fill * scores.scale <= LOW:
            masked.append((x, Mask(condition, value.shape, scores.scale, fill, keeps)))
    ways += [replace(scores, value=x, masks=(*scores.masks, mask)) for x, mask in masked if x.type == value.type]
    for way in ways:
        yield from _products(search, way, dtype, steps - 1)


def _attention(search: Matcher, masks: Masks, scores: _Scores, v: Value, last: Value) -> Idiom | None:
    (q, keys), scale = search.maker[scores.value].operands, scores.scale
    if not q.dtype == keys.dtype == v.dtype or not scores.value.type.elements:
        return None
    batch, first_batch = last.shape[:-2], scores.value.shape[:-2]
    value_heads = _heads(search, v, is_transposed=False)
    entries = [q, v, *(mask.tensor for mask in scores.masks)]
    # A scale of the keys stays outside, unless it hides that their heads are repeated.
    for unscaled, factor in _unscaled(search, keys) if keys in search.varying else ():
        if _heads(search, unscaled, True).group == value_heads.group > 1 and search.members(last, [unscaled, *entries]):
            keys, scale = unscaled, scale * factor
    members = search.members(last, [keys, *entries])
    if not members or search.maker[scores.value] not in members or not scale < math.inf:
        return None
    key_heads = _heads(search, keys, is_transposed=True)
    if key_heads.group != value_heads.group or first_batch != batch:
        key_heads, value_heads = _heads(search, keys, True, ungroups=False), _heads(search, v, False, ungroups=False)

    new = Replacement(search, last)
    k, v = _made(new, key_heads), _made(new, value_heads)
    heads = max(with_rank(each.shape, len(each.shape) + 1).shape[-3] for each in (k, v))
    shared = (*batch[:-1], heads) if batch and first_batch == batch else batch
    q, v = _with_batch(new, q, first_batch, batch), _with_batch(new, v, shared, shared)
    k = _with_batch(new, k, shared if first_batch == batch else first_batch, shared)
    if (limits := _limits(masks, search, new, scores.masks, last)) is None:
        return None
    offset, mask = limits
    if offset in search.varying:  # the comparison need not be computed either, if it serves nothing else
        others = [each.tensor for each in scores.masks if masks.compared_offset(masks.as_choice(each)) is not offset]
        members = search.members(last, [keys, *entries[:2], *others, offset]) or members
    rest = [each for each in (offset, mask) if each]
    return new.idiom(members, "attention", q, k, v, *rest, scale=scale, causal=offset is not None)


def _heads(search: Matcher, x: Value, is_transposed: bool, ungroups: bool = True) -> _Heads:
    batch, earlier = x.shape[:-2], search.before_reshapes(x)
    if search.operands(earlier, "transpose") and earlier.shape[-2:] == x.shape[-2:]:
        x = earlier  # an exporter may merge the batch axes to transpose
    rank = len(x.shape)
    axes = (*range(rank - 2), rank - 1, rank - 2) if is_transposed else tuple(range(rank))
    while operands := search.operands(x, "transpose"):
        x, axes = operands[0], tuple(search.maker[x].attrs["axes"][axis] for axis in axes)
    repeated = search.before_reshapes(x)
    for base in search.operands(repeated, "broadcast") if ungroups and batch and rank > 2 else ():
        lengths, head = with_rank(base.shape, len(repeated.shape)).shape, axes[-3]
        grown = [axis for axis, length in enumerate(lengths) if length != repeated.shape[axis]]
        group = repeated.shape[grown[0]] if len(grown) == 1 else 0
        # The copies of a head are neighbours if the axis that grew is the last of those merged into the heads.
        are_neighbours = group and math.prod(lengths[grown[0] :]) == math.prod(x.shape[head + 1 :])
        if are_neighbours and x.shape[head] % group == batch[-1] % group == 0:
            fewer = (*batch[:-1], batch[-1] // group)
            return _Heads(base, with_length(x.shape, head, x.shape[head] // group), axes, fewer, group)
    return _Heads(x, x.shape, axes, batch)


def _made(new: Replacement, heads: _Heads) -> Value:
    x = new.transposed(new.reshaped(heads.base, heads.shape), heads.axes)
    return new.reshaped(x, (*heads.batch, *x.shape[-2:]))


def _with_batch(new: Replacement, x: Value, own: Shape, wanted: Shape) -> Value:
    """Broadcast to the batch axes of its own product, which are then reshaped."""
    shape, final = (*own, *x.shape[-2:]), (*wanted, *x.shape[-2:])
    return new.reshaped(x if x.type.elements == math.prod(shape) else new.broadcast(x, shape), final)


def _limits(
    masks: Masks, search: Matcher, new: Replacement, written: tuple[Mask, ...], last: Value
) -> tuple[Value | None, Value | None] | None:
    """The offset and the mask that mean what the written masks do, if any can."""
    offset, tensor = None, None
    for mask in map(masks.as_choice, written):
        found = masks.compared_offset(mask)
        pattern = masks.pattern(mask) if found is None else None
        # A finite fill drops a key only beside one that is kept, which a second mask might take away.
        is_exact = pattern.is_exact if pattern else mask.fill == -math.inf
        drops = is_exact or (len(written) == 1 and (pattern.leaves_keys if pattern else isinstance(found, int)))
        found = pattern.offset if pattern else found
        if drops and found is not None and offset is None:
            offset = new.literal(found, I32) if isinstance(found, int) else found
            continue
        if tensor or not (tensor := _as_operand(search, new, mask, drops, is_choice=bool(pattern))):
            return None
        if mask.scores[:-2] != last.shape[:-2]:
            tensor = new.reshaped(tensor, with_rank(tensor.shape, len(mask.scores)).shape)
            own = mask.scores[:-2] if math.prod(tensor.shape[:-2]) > 1 else ()
            tensor = _with_batch(new, tensor, own, last.shape[:-2] if own else ())
    return offset, tensor


def _as_operand(search: Matcher, new: Replacement, mask: Mask, drops: bool, is_choice: bool) -> Value | None:
    """Only a mask that the host computes can be changed."""
    tensor = mask.tensor
    if tensor.dtype == BOOL:
        if not drops or mask.keeps:
            return tensor if drops else None
        if negated := search.operands(tensor, "not"):
            return negated[0]
        return None if tensor in search.varying else new.value("not", tensor)
    if is_choice and drops:
        return new.value("eq", tensor, new.literal(0, tensor.dtype))
    if mask.scale == 1:
        return tensor
    return None if tensor in search.varying else new.value("mul", tensor, new.literal(mask.scale, tensor.dtype))
