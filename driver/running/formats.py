"""What a run does about sparse formats: it makes room for its params, and records what the format cost."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.compiling.compiler import Program, compile_graph
from tilewright.mid.emit.converted import Converted
from tilewright.mid.ir.steps import Compute, Plan, each_step
from tilewright.mid.sites.facts import Sample
from tilewright.ops.irregular.entries import Share
from tilewright.ops.irregular.format_routines import multiplied
from tilewright.ops.kernel import Input
from tilewright.running.folding import Folder
from tilewright.runtime.profile.manifest import SparseMatrix

PLANNED_AGAIN = "the params did not fit the sparse format that was compiled, so the model was planned again for them"


def planned_for(program: Program, params: Mapping[str, Array]) -> Program:
    """With the matrices that the host converts as their own samples. Pins hold, and so does the rest of a recipe."""
    constraints, folder = program.order.constraints, Folder(program.planner.facts, params)
    converted = {load.value.node: load.value for load in program.built.plan.loads if isinstance(load.value, Converted)}
    samples = {node: Sample(tuple(folder.operands(value)[:2])) for node, value in converted.items()}
    keys = [f".{node.result.name}.{choice}" for node in converted for choice in ("capacity", "values")]
    recipe = {key: value for key, value in constraints.recipe.items() if not any(k.endswith(f".{key}") for k in keys)}
    constraints = replace(constraints, recipe=recipe, samples={**constraints.samples, **samples})
    return compile_graph(program.graph, program.planner.machine, constraints, program.settings.effort)


def matrices(plan: Plan, tallies: Mapping[str, Sequence[Ints]]) -> Iterator[SparseMatrix]:
    """Without `tallies`, the counts are those that were expected."""
    for step, passes in each_step(plan.steps):
        if not isinstance(step, Compute) or "converted" not in (attrs := dict(step.kernel.stages[0].attrs)):
            continue
        assert step.arguments is not None
        name, share = step.nodes[0].result.name, Share(*step.arguments.T)
        x, *indices, values = (step.operands[ref.index] for ref in step.kernel.stages[0].args if isinstance(ref, Input))
        columns = x.partition.cuts[1].extent / x.partition.parts[1] * passes
        done = multiplied(attrs["format"], share) if "format" in attrs else share.hits
        useful, products = (
            np.sum(tallies[name], axis=0) if name in tallies else (share.hits.sum() * columns, done.sum() * columns)
        )
        index_bytes, value_bytes = (
            sum(int(tensor.bytes_by_tile(plan.machine).sum()) for tensor in own) for own in (indices, [values])
        )
        yield SparseMatrix(
            value=name,
            method=attrs["method"],
            converted=attrs["converted"],
            index_bytes=index_bytes,
            value_bytes=value_bytes,
            useful_flops=2 * round(useful),
            wasted_flops=2 * round(products - useful),
        )
