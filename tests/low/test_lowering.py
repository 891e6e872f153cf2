"""Placement, colours and the text of tile programs."""

import itertools

import pytest
import witness
from witness_routed import path

import tilewright as tw
from tilewright.low.program import Exchange, written

PRODUCT = "input x: f32[16, 16]\nparam w: f32[16, 16]\ny = x @ w\noutput y"


def chain_of(length):
    steps = "".join(f"v{i + 1} = tanh(v{i})\n" for i in range(length))
    graph = tw.parse(f"input v0: f32[1024]\n{steps}output v{length}")
    return tw.compile(graph, tw.load_machine("ipu21", 1), {"fusion": "off"}, effort=0)


def test_dead_buffers_give_their_memory_to_later_ones():
    assert chain_of(12).peak_tile_bytes == chain_of(3).peak_tile_bytes


def test_a_loop_stays_a_loop():
    text = "dim L = 2\ninput x: f32[8]\nparam b: f32[L, 8]\nrepeat i in L {\n x = x + b[i]\n}\noutput x"
    short, long = (tw.compile(tw.parse(text, {"L": count}), tw.load_machine("ipu21", 2)) for count in (3, 300))
    assert len(list(written(long.built.low.steps))) == len(list(written(short.built.low.steps)))


def test_a_program_that_needs_more_colours_than_the_machine_has_is_refused():
    machine = tw.load_machine("wse2", "2x2", {"fabric.colours": 3})
    with pytest.raises(tw.Error, match=r"needs \d+ colours?, and wse2 has 0 besides the host's 3"):
        tw.compile(tw.parse(PRODUCT), machine, {"y.grid": "1x2x2"}, effort=0)


@pytest.mark.parametrize("colours", [24, 5])
def test_routes_that_share_a_colour_share_no_link_unless_they_are_switched(colours):
    machine = tw.load_machine("wse2", "4x4", {"fabric.colours": colours})
    program = tw.compile(tw.parse(PRODUCT), machine, {"y.grid": "2x4x2", "w.storage": "once"}, effort=0)
    moves = [step for step, _ in written(program.built.low.steps) if isinstance(step, Exchange)]
    assert moves
    for move in moves:
        routes = []
        for flow in witness.flows(move, 4):
            part = move.parts[flow.part]
            audience = part.receivers.tolist().index(flow.receivers)
            links = {link for tile in flow.receivers for link in path(flow.sender, tile, 4)}
            routes.append(((flow.part, audience), part.colours[audience], links))
        assert all(0 <= colour < colours - 3 for _, colour, _ in routes)
        for a, b in itertools.combinations(routes, 2):
            assert move.switched or a[0] == b[0] or a[1] != b[1] or not a[2] & b[2]
