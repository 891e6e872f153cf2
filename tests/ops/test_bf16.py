"""bf16 through each family of ops, by each method, and from data. Also a product's `out`."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import tilewright as tw
from tilewright.frontend.data.binding import load_data

MACHINES = [("ipu21", 4), ("wse2", "2x2")]
DECLARATIONS = "input x: bf16[8, 12]\nparam w: bf16[12, 8]\ninput v: bf16[12]\ninput n: i32[8]\ninput m: i32[8, 2]\n"
FAMILIES = {
    "elementwise": "y = cast(where(x > 0, gelu(x) * v, x ** 2 / 3), f16)",
    "rowwise": "y = cumsum(softmax(layernorm(x, v, v)), axis=0)",
    "reduction": "y = mean(x, axis=0) + max(x)",
    "product": "y = x @ w",
    "matvec": "y = x @ v",
    "distance": "y = sqdist(x, v) + sqdist(x, v, expand=true)",
    "selection": "y, at = topk(x, k=3)\noutput at",
    "structure": "y = concat([v, v])[::2]\nrepeat i in 3 { y = y + x[i] }",
    "gather": "y = gather(x, n)",
    "scatter": 'y = scatter(x, n, x, reduce="add")',
    "keyed": "y = reduce_by_key(x, n, num_keys=3)",
    "segments": "y = segment_sum(x, n)",
    "ragged": "y = segment_mean(segment_softmax(x, n), n)",
    "sparse": "y = csr_matvec(m[:, 0], n, v[:8], x)",
    "experts": "b, s = dispatch(x, m, num_experts=2, capacity=6)\ny = combine(b, s, x[:, :2])",
}


def checked(graph, machine, pins=None, data=None):
    program = tw.compile(graph, tw.load_machine(*machine), pins, effort=0)
    result = tw.run(program, data, check=True)
    assert result.check.passed, (pins, result.check.failures)
    return program, result


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_passes_the_check_by_each_method(machine, family):
    graph = tw.parse(f"{DECLARATIONS}{FAMILIES[family]}\noutput y")
    program, _ = checked(graph, machine)
    for decision in program.decisions:
        for option in decision.options if decision.key.endswith((".method", ".collective")) else ():
            if option.value != decision.chosen:
                checked(graph, machine, {decision.key: option.value})


@pytest.mark.parametrize("file", ["d.safetensors", "d.npz"])
def test_data_keeps_its_bits_and_the_range_of_f32(tmp_path, file):
    w = np.array([1 + 2**-7, -3e38, 1e-30, np.inf], ml_dtypes.bfloat16)
    arrays = {"w": w, "x": np.float32([1 + 2**-8, 1 + 3 * 2**-8, 7e4, -0.0])}
    save_file(arrays, tmp_path / "d.safetensors")
    np.savez(tmp_path / "d.npz", **arrays)
    graph = tw.parse("param w: bf16[4]\ninput x: bf16[4]\ny = concat([w, x])\noutput y")
    y = checked(graph, MACHINES[0], data=load_data(tmp_path / file))[1].outputs["y"]
    assert y.astype(np.float64).tolist() == [*w.astype(np.float64), 1, 1 + 2**-6, 70144, 0]


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("narrow", ["f16", "bf16"])
def test_a_product_can_keep_its_wide_sum(machine, narrow):
    text = f"input a: {narrow}[2, 8]\nparam b: {narrow}[8, 2]\ny, z = matmul(a, b, out=f32), matmul(a, b)\noutput y, z"
    data = {"a": [[4096, *[1] * 7]] * 2, "b": np.ones((8, 2))}
    outputs = checked(tw.parse(text), machine, data=data)[1].outputs
    assert (
        outputs["y"].dtype == np.float32 and (outputs["y"] == 4103).all() and (outputs["z"].astype(float) != 4103).all()
    )
