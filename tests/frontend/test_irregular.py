import numpy as np
import pytest
import scipy.io
import scipy.sparse

from tilewright.base.errors import Error
from tilewright.frontend.data.binding import bind, load_data
from tilewright.frontend.graph.ir import walk
from tilewright.frontend.graph.reference import evaluate
from tilewright.frontend.graph.verifier import verify
from tilewright.frontend.language.parser import parse
from tilewright.frontend.language.printer import print_graph
from tilewright.ops.catalogue import OPS

EVERY_OP = """
dim N = 40, K = 5, D = 3
input x: f32[N, D]
input w: f32[N]
input keys: i32[N]
param offsets: i32[K + 1, 2]
input columns: i32[N]
input experts: i32[2 * N]
param a: f32[2, 6, 4]
keyed = reduce_by_key(x, keys, num_keys=K, weights=w)
found = gather(keyed, keys)
added = scatter(keyed, keys, x, reduce="add")
buffers, slots = dispatch(x, reshape(experts, [N, 2]), num_experts=4, capacity=15)
mixed = combine(buffers, slots, broadcast(reshape(w, [N, 1]), [N, 2]))
repeat i in 2 {
    rowptr = transpose(offsets)[i]
    keyed = keyed + segment_sum(x, rowptr) + csr_matvec(rowptr, columns, w, added)
    keyed = keyed + segment_mean(segment_softmax(x, rowptr), rowptr)
}
f = lu(a[1], pivot=false)
g, perm = lu(a[0])
q, r = qr(a[0])
r2 = qr(a[0], mode="r")
output keyed, found, mixed, slots, f, g, perm, q, r, r2
"""


def run(statement, **data):
    arrays = {name: np.asarray(array) for name, array in data.items()}
    declared = [f"input {n}: {'f32' if a.dtype.kind == 'f' else 'i32'}{list(a.shape)}" for n, a in arrays.items()]
    graph = parse("\n".join([*declared, statement, f"output {statement.split(' = ')[0]}"]))
    return list(evaluate(graph, bind(graph, arrays).values).values())


@pytest.mark.parametrize("dims", [{}, {"N": 0}, {"D": 0}, {"K": 1}])
@pytest.mark.parametrize("keys", ["uniform", "zipf", "same"])
def test_every_op_prints_and_runs_on_seeded_data(dims, keys):
    graph = parse(EVERY_OP, dims=dims)
    verify(graph)
    assert {node.op for node in walk(graph.nodes)} >= {
        name for name, op in OPS.items() if op.family in ("irregular", "ragged", "elimination", "rotation")
    }
    assert print_graph(parse(print_graph(graph))) == print_graph(graph)
    for name, array in evaluate(graph, bind(graph, None, keys=keys).values).items():
        assert array.shape == graph.outputs[name].shape and np.isfinite(array).all()


def test_seeded_distributions():
    graph = parse(EVERY_OP, dims={"N": 10_000})
    for keys, share in {"uniform": 0.2, "zipf": 0.44, "same": 1}.items():
        values = bind(graph, None, keys=keys).values
        assert np.bincount(values["keys"]).max() / 10_000 == pytest.approx(share, abs=0.02)
        assert np.diff(values["offsets"][:, 1]).max() / 10_000 == pytest.approx(share, abs=0.02)
    sizes = np.abs(values["a"][1])
    assert (2 * np.diagonal(sizes) > sizes.sum(axis=0)).all()
    with pytest.raises(Error, match="did you mean `zipf`"):
        bind(graph, None, keys="zipff")


@pytest.mark.parametrize(("reduce", "expected"), [("add", [16, 2, 7]), ("max", [11, 2, 5]), ("none", [3, 2, 5])])
def test_scatter(reduce, expected):
    (y,) = run(f'y = scatter(b, i, u, reduce="{reduce}")', b=[2, 2, 2], i=[0, -1, -3], u=[11, 5, 3])
    assert y.tolist() == expected


def test_sums():
    assert run("y = csr_matvec(r, c, v, x)", r=[0, 0, 2], c=[1, 1], v=[2.0, 3], x=[np.nan, 2])[0].tolist() == [0, 10]
    assert run("y = segment_sum(x, o)", x=[[[1]], [[2]], [[4]], [[8]]], o=[1, 1, 3])[0].tolist() == [[[0]], [[6]]]
    assert run("y = reduce_by_key(x, k, 3, weights=w)", x=[1, 2, 3], k=[2, 0, 2], w=[5, 6, 7])[0].tolist() == [
        12,
        0,
        26,
    ]


def test_experts_fill_in_token_order_and_overflow_adds_nothing():
    x, experts = [[1.0], [2], [3]], [[0, 1], [0, 0], [1, 0]]
    buffers, slots = run("b, s = dispatch(x, e, num_experts=3, capacity=2)", x=x, e=experts)
    assert buffers[..., 0].tolist() == [[1, 2], [1, 3], [0, 0]] and slots.tolist() == [[0, 2], [1, -1], [3, -1]]
    (y,) = run("y = combine(b, s, w)", b=buffers, s=slots, w=[[1, 2], [3, np.nan], [4, 5]])
    assert y.tolist() == [[3], [6], [12]]


@pytest.mark.parametrize("shape", [(7, 7), (9, 4), (4, 9), (1, 3), (0, 0), (3, 0)])
def test_factorizations(shape):
    a, rank = np.random.default_rng(0).standard_normal(shape).astype(np.float32), min(shape)
    for f, perm in (run("f, p = lu(a)", a=a), (*run("f = lu(a, pivot=false)", a=a), slice(None))):
        lower = (np.tril(f, -1) + np.eye(*shape))[:, :rank]
        np.testing.assert_allclose(lower @ np.triu(f)[:rank], a[perm], atol=1e-4)
    if shape[0] >= shape[1]:
        q, r = run("q, r = qr(a)", a=a)
        np.testing.assert_allclose(q @ r, a, atol=1e-5)
        np.testing.assert_allclose(run('r = qr(a, mode="r")', a=a)[0], r, atol=1e-6)
        assert (np.diagonal(r) >= 0).all()


@pytest.mark.parametrize(
    ("statement", "data", "words"),
    [
        ("y = gather(t, i)", {"t": [1, 2], "i": [[0, -3]]}, r"index -3 at position \[0, 1\] of `i`"),
        ("y = gather(t, i + 1)", {"t": [1, 2], "i": 1}, "index 2 in `y.1`"),
        ("y = gather(t, i)", {"t": [1], "i": [0.0]}, "must be i32"),
        ("y = reduce_by_key(x, k, 2)", {"x": [1, 2], "k": [0, -1]}, r"key -1 at position \[1\]"),
        ("y = segment_sum(x, o)", {"x": [1, 2], "o": [0, 2, 1]}, r"offset 1 at position \[2\].*below the 2"),
        ("y = csr_matvec(r, c, c, c)", {"r": [0, 1], "c": [1]}, "column 1"),
        ("y = scatter(x, x, u)", {"x": [0], "u": [1, 2]}, r"updates of shape \[1\]"),
        ("y = lu(a, pivot=false)", {"a": [[1.0, 2], [2, 4]]}, r"zero pivot at position \[1, 1\]"),
        ("q, r = qr(a)", {"a": [[1.0, 2]]}, "as many rows"),
    ],
)
def test_errors(statement, data, words):
    with pytest.raises(Error, match=words) as caught:
        run(statement, **data)
    assert caught.value.span and caught.value.help


def test_structure_is_checked_on_entry():
    graph = parse("input x: f32[3]\ninput k: i32[2, 3]\nrepeat i in 2 { x = gather(x, k[i]) }\noutput x")
    with pytest.raises(Error, match="index 7"):
        bind(graph, {"k": [[0, 0, 0], [0, 7, 0]]})


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "mtx"])
def test_sparse_files(tmp_path, format):
    matrix = scipy.sparse.coo_array([[0, 1.5], [0, 0], [2, 3]])
    path = tmp_path / ("m.mtx" if format == "mtx" else "m.npz")
    scipy.io.mmwrite(path, matrix) if format == "mtx" else scipy.sparse.save_npz(path, matrix.asformat(format))
    found = {key: array.tolist() for key, array in load_data(path).items()}
    assert found == {"rowptr": [0, 1, 1, 3], "columns": [1, 0, 1], "values": [1.5, 2, 3]}
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(Error, match="cut short"):
        load_data(path)
