"""`conv`, `max_pool` and `avg_pool`, whose arguments may be one integer for all the spatial axes."""

from collections.abc import Callable, Sequence
from typing import Any

from tilewright.base.errors import Error
from tilewright.frontend.graph.builder import Builder, Term, as_integer, describe
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.language.arguments import as_flag, as_type
from tilewright.ops.dense.sliding import Slide, attributes_of


def _by_axis(term: Term, what: str, x: Value) -> list[Term]:
    if (rank := len(x.shape) - 2) < 1:
        raise Error(f"{x.type} has no spatial axis", help="an image is [N, C, H, W], and a signal [N, C, T]")
    if isinstance(term, list) and len(term) != rank:
        message = f"`{what}` has {len(term)} entries, and {x.type} has {rank} spatial {'axes' if rank > 1 else 'axis'}"
        raise Error(message, help="give an entry for each, or one integer for all")
    return term if isinstance(term, list) else [term] * rank


def _integers(term: Term, what: str, x: Value) -> list[int]:
    integers = [as_integer(entry, f"`{what}`") for entry in _by_axis(term, what, x)]
    if min(integers) < 1:
        raise Error(f"`{what}` cannot be {min(integers)}", help="use 1 or more")
    return integers


def _padded(slide: Slide, padding: Term, length: int) -> Slide:
    if padding in ("same", "valid"):
        return slide.same(length) if padding == "same" else slide
    ends = padding if isinstance(padding, list) else [padding] * 2
    if len(ends) != 2 or isinstance(padding, str):
        help = 'use an integer, "same" or "valid", or a list with an integer or a [before, after] for each axis'
        raise Error(f"an axis cannot be padded by {describe(padding)}", help=help)
    return slide._replace(before=as_integer(ends[0], "`padding`"), after=as_integer(ends[1], "`padding`"))


def _attributes(x: Value, window: Sequence[int], stride: Term, padding: Term, dilation: Term) -> dict[str, Any]:
    slides = map(Slide, window, _integers(stride, "stride", x), _integers(dilation, "dilation", x))
    return attributes_of(list(map(_padded, slides, _by_axis(padding, "padding", x), x.shape[2:])))


def _conv(
    builder: Builder,
    x: Term,
    w: Term,
    stride: Term = 1,
    padding: Term = 0,
    dilation: Term = 1,
    groups: Term = 1,
    out: "Term | None" = None,
) -> Term:
    x, w = builder.tensors([x, w])
    attrs = _attributes(x, w.shape[2:], stride, padding, dilation) | {"groups": as_integer(groups, "`groups`")}
    return builder.value("conv", x, w, **attrs, **({} if out is None else {"out": as_type(out, "out")}))


def _pooling(x: Value, window: Term, stride: "Term | None", padding: Term, dilation: Term) -> dict[str, Any]:
    sizes = tuple(_integers(window, "window", x))
    return {"window": sizes} | _attributes(x, sizes, window if stride is None else stride, padding, dilation)


def _max_pool(
    builder: Builder, x: Term, window: Term, stride: "Term | None" = None, padding: Term = 0, dilation: Term = 1
) -> Term:
    x = builder.tensor(x)
    return builder.value("max_pool", x, **_pooling(x, window, stride, padding, dilation))


def _avg_pool(
    builder: Builder,
    x: Term,
    window: Term,
    stride: "Term | None" = None,
    padding: Term = 0,
    dilation: Term = 1,
    count_include_pad: Term = True,
) -> Term:
    x, counted = builder.tensor(x), as_flag(count_include_pad, "count_include_pad")
    return builder.value("avg_pool", x, **_pooling(x, window, stride, padding, dilation), count_include_pad=counted)


SLIDING: dict[str, Callable[..., Term]] = {"conv": _conv, "max_pool": _max_pool, "avg_pool": _avg_pool}
