"""Attention, on many queries or in decoding."""

import math

from tilewright.mid.runtimes.ttnn.export import conversions, elementwise, literals
from tilewright.mid.runtimes.ttnn.export.calls import Held
from tilewright.mid.runtimes.ttnn.export.lookups import positions
from tilewright.mid.runtimes.ttnn.export.tensors import Tensors
from tilewright.mid.runtimes.ttnn.export.text import Apply
from tilewright.mid.runtimes.ttnn.records import Op
from tilewright.mid.runtimes.ttnn.rules import attention as rules
from tilewright.mid.runtimes.ttnn.rules.tensors import DRAM, Spec
from tilewright.mid.strategies.attention import describe
from tilewright.ops.views import Broadcast, Reshape, with_rank

HIDDEN = -1e30  # added to a score. Infinity would leave NaN where a whole chunk is hidden


def write(tensors: Tensors, op: Op) -> None:
    calls, config, node = tensors.calls, op.config, op.stages[0].node
    assert isinstance(config, rules.Config)
    calls.require(rules.operands_fault(node), "use bf16 and such heads, or spell the attention out")
    calls.require(rules.offset_fault(config, _offset(op)), "make the offset a number, as in a prefill from position 0")
    if attr := next((name for name in ("window", "softcap") if name in node.attrs), None):
        raise calls.refuse(f"the export has no call of ttnn for attention with a `{attr}`")
    whole, placed = describe(node), op.operands[0]
    heads, features = whole.heads * whole.group, whole.features[0]
    shape = (1, whole.batch, heads, features) if config.decodes else (whole.batch, heads, whole.queries, features)
    spec = tensors.result_spec(op, shape)
    spec = spec._replace(dtype="bf16") if config.decodes else spec
    cached = (Reshape((whole.batch, whole.heads, whole.keys, features)),)
    operands = [tensors.read(placed[0], (Reshape(shape),), spec.dtype), *(tensors.read(p, cached) for p in placed[1:3])]
    keywords = _decoding(tensors, op) if config.decodes else _masking(tensors, op)
    for at, each in enumerate(operands):
        if rules.needs_dram(config, at, each.spec.memory, whole.batch):
            operands[at] = conversions.moved(calls, each, DRAM)
    masks = [mask.spec] if isinstance(mask := keywords.get("attn_mask"), Held) else []
    calls.require(rules.attention_fault(config, (*(each.spec for each in operands), *masks)))
    fields = {"compute_with_storage_grid_size": literals.core(*calls.machine.grid), "q_chunk_size": config.queries}
    result = calls.call(
        op.stages[-1].node.result.name,
        spec,
        "transformer.scaled_dot_product_attention" + "_decode" * config.decodes,
        *operands,
        **keywords,
        scale=float(node.attrs["scale"]),
        program_config=Apply(
            "ttnn.SDPAProgramConfig", (), {**fields, "k_chunk_size": config.keys, "exp_approx_mode": False}
        ),
        compute_kernel_config=calls.constants.kernel(config.phases.count, config.partials.size > 2),
        planned=True,
        buffers=rules.buffers(config, features, operands[1].spec.dtype, bool(masks)),
    )
    tensors.define_result(op, result)


def _offset(op: Op) -> float | None:
    """The last key that the first query sees, if that is a number."""
    stage = op.stages[0]
    return stage.numbers[3] if stage.node.attrs["causal"] else stage.node.operands[1].shape[-2]


def _decoding(tensors: Tensors, op: Op) -> dict[str, object]:
    """Its kernel hides the keys after a position, and so also those that only pad a page."""
    offset, whole = _offset(op), describe(op.stages[0].node)
    if offset is None:
        count = op.stages[0].node.operands[3].type.elements
        return {"is_causal": True, "cur_pos_tensor": positions(tensors, op.operands[0][3], count, whole.batch)}
    return {"is_causal": True, "cur_pos": [min(int(offset), whole.keys - 1)] * whole.batch}


def _masking(tensors: Tensors, op: Op) -> dict[str, object]:
    """ttnn's own causal mask is for as many queries as keys. Any other is added to the scores, in full."""
    calls, (stage, *_), whole = tensors.calls, op.stages, describe(op.stages[0].node)
    offset, at = _offset(op), rules.mask_of(stage.node)
    assert offset is not None
    sees_all = offset >= whole.keys - 1
    if at is None and (sees_all or (offset == 0 and whole.queries == whole.keys)):
        return {"is_causal": not sees_all}
    if at is not None or offset < 0:
        calls.notices["in ttnn a query whose mask hides every key does not give zeros"] = None
    mask = None if at is None else _given_mask(tensors, op, at)
    if not sees_all:
        array = f"np.where(np.tri({whole.queries}, {whole.keys}, {int(offset)}), 0, {HIDDEN})[None, None]"
        causal = tensors.constant("causal mask", array, Spec((1, 1, whole.queries, whole.keys), "bf16"))
        mask = elementwise.arithmetic(calls, "add", mask, causal, "bf16") if mask else causal
    return {"is_causal": False, "attn_mask": mask}


def _given_mask(tensors: Tensors, op: Op, at: int) -> Held:
    calls, node, placed = tensors.calls, op.stages[0].node, op.operands[0][at]
    value, whole = node.operands[at], describe(node)
    full = with_rank((*node.result.shape[:-1], whole.keys), max(len(node.result.shape), 4)).shape
    own = with_rank(value.shape, len(full)).shape
    batch = full[:-3] if math.prod(own[:-3]) > 1 else own[:-3]
    ops = (Reshape(own), Broadcast((*batch, own[-3], *full[-2:])), Reshape((math.prod(batch), own[-3], *full[-2:])))
    if value.dtype.is_float:
        return tensors.read(placed, ops, "bf16", DRAM, finish=f"np.maximum({{}}, {HIDDEN})")
    mask = tensors.read(placed, ops, "bf16", DRAM)
    return calls.call(f"{mask.name} added", mask.spec, "where", mask, 0.0, HIDDEN)
