"""Pins and recipes that were written for the first release's import of an ONNX model still run."""

import onnx
import pytest
from onnx_text import model_of, weights

import tilewright as tw

MACHINE = tw.load_machine("ipu21", tiles=4)
ROWS, HEADS = "float[8, 32]", "float[1, 2, 8, 16]"
# Each model, with what that release chose for it on 4 tiles of ipu21.
RELEASED = {
    "Conv": (
        """m (float[1, 4, 8, 8] x) => (float[] y) {
            patches = Conv<strides = [2, 2]>(x, u, b)
            c = Conv<pads = [1, 1, 1, 1]>(patches, w, b)
            y = Relu(c)
        }""",
        """patches.6.grid=3x1x1 patches.6.grain=1 u.storage=resident patches.6.fusion=add b.storage=resident
        c.2.owners=1x2x2x1 c.1.storage=resident c.4.owners=1x2x2x1 c.3.storage=resident c.23.owners=1x1x1x4x1
        c.28.method=blocked c.28.grid=1x1x4 c.28.grain=1 c.28.route1=direct w.storage=resident c.28.stages=4
        c.28.owners=4x1 c.28.fusion=add c.29.route2=direct y.owners=1x1x4x1 y.route1=direct""",
    ),
    "Pow": (
        f"m ({ROWS} x, {ROWS} e) => (float[] y) {{ y = Pow(x, e) }}",
        """y.1.owners=4x1 x.storage=once y.1.fusion=eq y.2.owners=4x1 e.storage=once y.2.fusion=or y.5.owners=producer
        y.5.fusion=mul+exp+where+neg y.9.owners=producer y.9.fusion=eq+where y.13.owners=producer
        y.14.owners=producer y.14.fusion=and+where""",
    ),
    "Ceil": (
        f"m ({ROWS} x) => (float[] y) {{ y = Ceil(x) }}",
        "y.1.owners=4x1 x.storage=once y.1.fusion=abs+lt y.4.owners=producer y.4.fusion=where+neg",
    ),
    "RMSNormalization": (
        f"m ({ROWS} x, float[32] gain) => (float[] y) {{ y = RMSNormalization(x, gain) }}",
        "y.1.owners=4x1 x.storage=once y.2.grid=4x1 y.2.fusion=add+rsqrt y.5.owners=producer y.5.fusion=mul",
    ),
    "Attention": (
        f"m ({HEADS} x) => (float[] y) {{ y = Attention(x, x, x) }}",
        """y.QScaled.owners=1x1x4x1 y.QScaled.order=rows x.storage=once y.KScaled.owners=1x1x4x1
        y.KScaled.order=rows y.KScaled.route1=direct y.QKAttnWeight.grid=1x2x2x1x1 y.QKAttnWeight.grain=1
        y.QKAttnWeight.route2=direct y.QKAttnWeight.fusion=add+softmax+where y.grid=1x2x2x1x1 y.grain=1""",
    ),
}


def released(op):
    text, entries = RELEASED[op]
    model = model_of(text, 23, u=weights(32, 4, 2, 2), w=weights(32, 32, 3, 3), b=weights(32))
    return model, dict(entry.split("=") for entry in entries.split())


@pytest.mark.parametrize("op", RELEASED)
def test_a_recipe_is_followed_where_it_applies_and_the_rest_is_listed(op):
    model, recipe = released(op)
    program = tw.compile(tw.load(model), MACHINE, recipe=recipe, effort=0)
    result = tw.run(program, check=True)
    assert result.check.passed
    dropped = {f"{key}={value}" for key, value in recipe.items() - program.recipe.items()}
    assert dropped and set(result.profile.manifest.replanned) == dropped
    assert not any(entry.startswith("patches.") for entry in dropped)


@pytest.mark.parametrize(
    ("op", "key"), [("Conv", "c.28.grid"), ("Attention", "y.grid"), ("Pow", "y.5.fusion"), ("Ceil", "y.1.fusion")]
)
def test_a_pin_of_a_part_that_is_gone_is_warned_of(op, key):
    model, recipe = released(op)
    with pytest.warns(UserWarning, match=f"`{key}` has no effect"):
        program = tw.compile(tw.load(model), MACHINE, {key: recipe[key]}, effort=0)
    assert program.planner.replanned() == [f"{key}={recipe[key]}"]


def test_an_epilogue_of_ops_that_do_not_exist_is_still_an_error():
    with pytest.raises(tw.Error, match="no such epilogue"):
        tw.compile(tw.load(released("Ceil")[0]), MACHINE, {"y.1.fusion": "abs+less"}, effort=0)


def test_ab_takes_such_a_pin_and_says_that_it_was_dropped(cli):
    onnx.save(released("Conv")[0], "m.onnx")
    sides = "--a=c.28.fusion=off", "--b=c.28.fusion=force"
    status, out, _ = cli("ab", "m.onnx", *sides, "--tiles=4", "--effort=0", "--timing-only")
    assert status == 0 and "c.28.fusion=off" in out.partition("no longer apply")[2]


def test_merged_weights_may_have_had_another_order():
    text = f"m ({ROWS} x) => (float[] q, float[] k) {{ q = MatMul(x, wq) \n k = MatMul(x, wk) }}"
    graph = tw.load(model_of(text, wq=weights(32, 16), wk=weights(32, 16)), float16=True)
    program = tw.compile(graph, MACHINE, recipe={"wk+wq.storage": "once"}, effort=0)
    assert program.planner.replanned() == ["wk+wq.storage=once"]


@pytest.mark.parametrize("key", ["d.grid", "d.28.grid", "c.28.gird", "y.grid"])
def test_a_mistaken_key_is_still_an_error(key):
    with pytest.raises(tw.Error, match="there is no decision"):
        tw.compile(tw.load(released("Conv")[0]), MACHINE, recipe={key: "1"}, effort=0)
