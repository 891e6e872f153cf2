"""Each distinct step is lowered, checked and scheduled once, and nothing is kept that no program uses."""

import gc
import weakref

import numpy as np
import pytest

import tilewright as tw
from tilewright.base.progress import pass_progress
from tilewright.base.sharing import forget_results, once_per_table
from tilewright.low.lowering import lower
from tilewright.low.program import Exchange, written
from tilewright.runtime.timing import exchange


def layers(count, machine=("ipu21", 6), width=28):
    body = "".join(f"param w{n}: f16[{width}, {width}]\nh{n + 1} = tanh(h{n} @ w{n})\n" for n in range(count))
    graph = tw.parse(f"input h0: f16[12, {width}]\n{body}output h{count}")
    pins = {f"h{n + 1}.1.grid": "3x1x2" for n in range(count)}
    return tw.compile(graph, tw.load_machine(*machine), pins, effort=0)


def tables(low):
    return {part.messages for step, _ in written(low.steps) if isinstance(step, Exchange) for part in step.parts}


def test_more_layers_need_no_more_tables_or_schedules(monkeypatch):
    few, many, calls = layers(4), layers(12), []
    assert len(tables(many.built.low)) == len(tables(few.built.low)) > 0
    forget_results()
    monkeypatch.setattr(exchange, "run_ports", lambda *given, run=exchange.run_ports: calls.append(1) or run(*given))
    cycles, first = tw.run(few, timing_only=True).cycles, len(calls)
    assert tw.run(many, timing_only=True).cycles > 2 * cycles
    assert len(calls) == first > 0


def test_programs_share_their_tables_and_free_them():
    program = layers(2, width=44)
    tw.run(program, check=True)
    assert tables(lower(program.built.plan)) == tables(program.built.low)
    kept = [weakref.ref(table) for table in tables(program.built.low)]
    del program
    gc.collect()
    assert kept and not any(table() for table in kept)


def test_a_result_is_not_given_to_a_new_table_at_the_address_of_a_freed_one():
    total = once_per_table(lambda table, start: int(table.sum()) + start)
    assert [total(np.full(3, n), n % 2) for n in range(50)] == [3 * n + n % 2 for n in range(50)]


@pytest.mark.parametrize("machine", [("ipu21", 6), ("wse2", "3x2")])
def test_each_pass_reports_its_progress_to_the_end(machine):
    last = {}
    token = pass_progress.set(lambda task, done, total: last.update({task: (done, total)}))
    tw.run(layers(2, machine), timing_only=True)
    pass_progress.reset(token)
    assert {"spelling out moves", "lowering", "verifying", "timing steps"} <= last.keys()
    assert all(done == total > 0 for done, total in last.values())
