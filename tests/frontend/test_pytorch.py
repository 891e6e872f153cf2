import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

pytestmark = pytest.mark.broad  # importing torch and its exporter takes several seconds


@pytest.fixture
def torch():
    pytest.importorskip("onnxscript")
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


@pytest.fixture
def modules(torch):
    return pytest.importorskip("torch_modules")


def compiled(graph, machine="ipu21"):
    return tw.compile(graph, tw.load_machine(machine, tiles=4), effort=0)


def checked(program, data=None):
    result = tw.run(program, data, check=True)
    assert result.check.passed, result.check.failures
    assert result.check.evaluator == "torch"
    return result


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected.detach().numpy(), rtol=1e-4, atol=1e-4)


def test_a_module_keeps_its_names_and_runs_on_its_example(torch, modules):
    module, ids, bias = modules.Decoder(), torch.randint(48, (2, 5)), torch.randn(48, requires_grad=True)
    graph = tw.load(module, args=(ids, 4), kwargs={"bias": bias})
    assert [node.op for node in graph.nodes].count("attention") == 1
    program, expected = compiled(graph), module(ids, 4, bias=bias)
    with torch.no_grad():
        module.qkv.weight.mul_(3)  # which the graph has copied
    outputs = checked(program).outputs
    assert list(outputs) == ["logits", "ids_out", "halves.0", "halves.1"]
    assert_close(outputs["logits"], expected["logits"])
    assert_close(outputs["halves.1"], expected["halves"][1])

    other = modules.Decoder()
    other.gain, other.shift = module.gain, module.shift
    outputs = checked(program, {**other.state_dict(), "ids": ids.flip(1), "bias": bias}).outputs
    assert_close(outputs["logits"], other(ids.flip(1), 4, bias=bias)["logits"])

    copy = tw.run(pickle.loads(pickle.dumps(program)), check=True)
    assert copy.check.passed and copy.check.evaluator == "onnxruntime"
    assert_close(copy.outputs["logits"], expected["logits"])


def test_the_check_sees_a_fault_of_the_exporter(torch, modules, monkeypatch):
    export, wrong = torch.onnx.export, torch.export.export(modules.Calling(torch.cos), (torch.randn(8),))
    monkeypatch.setattr(torch.onnx, "export", lambda program, **options: export(wrong, **options))
    check = tw.run(compiled(tw.load(modules.Calling(torch.sin), args=torch.randn(8))), check=True).check
    assert "is not what torch makes of the model" in check.failures[0]


def test_a_buffer_that_is_written_is_a_state(torch, modules):
    module = modules.Cached()
    program = compiled(tw.load(module, args=(torch.randn(1, 8), torch.tensor([0]))))
    session = tw.Session(program)
    for at in (2, 0):
        x = torch.randn(1, 8)
        result = session.run({"x": x, "at": [at]}, check=True)
        assert result.check.passed and result.check.evaluator == "torch"
        assert_close(result.outputs["output"], module(x, torch.tensor([at])))
    assert_close(session.state["cache"], module.cache)
    assert not tw.Session(program, {"cache": np.zeros((4, 8))}).state["cache"].any()


def test_bf16_with_block_float_weights(torch, modules):
    module, image = modules.convolutions(), torch.randn(1, 3, 10, 10).bfloat16()
    with pytest.raises(tw.Error, match=r"(?s)`1` \(BatchNorm2d\) is in training mode.*eval"):
        tw.load(module, args=(image,))
    graph = tw.load(module.eval().bfloat16(), args=(image,), types={"W": "bfp8"})
    assert {node.attrs["key"]: str(node.result.dtype) for node in graph.declared("param")}["4.weight"] == "bfp8"
    assert 0 < checked(compiled(graph, "wormhole")).check.outputs["output"].relative_error < 0.03


def test_a_saved_program_with_a_dynamic_length(torch, modules, cli):
    module, x = modules.mlp(), torch.randn(6, 32)
    program = torch.export.export(module, (x,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    assert_close(tw.evaluate(tw.load(program))["output"], module(x))
    torch.export.save(program, "mlp.pt2")
    run = cli("run", "mlp.pt2", "--tiles", 4, "--effort", 0, "--dim", "input.0=3", "--float16", "--json").json
    assert (run["dims"], run["check"]["passed"], run["check"]["evaluator"]) == ({"input.0": 3}, True, "torch")
    Path("mlp.tw").write_text(cli("compile", "mlp.pt2", "--emit", "graph").out)
    np.save("input.npy", x.numpy())
    cli("run", "mlp.tw", "--tiles", 4, "--data", "mlp.pt2", "--data", "input.npy", "--save-outputs", "out.npz")
    assert_close(np.load("out.npz")["output"], module(x))
    with pytest.raises(tw.Error, match="are for a PyTorch module"):
        tw.load(program, args=(x,))

    Path("short.pt2").write_bytes(Path("mlp.pt2").read_bytes()[:2000])
    torch.save(module.state_dict(), "weights.pt2")
    for name, cause in {"short": "not a whole .pt2", "weights": "holds no exported", "absent": "cannot read"}.items():
        status, _, error = cli("run", f"{name}.pt2")
        assert status == 2 and cause in error


def test_a_saved_program_may_return_a_class_of_transformers(torch, modules, cli):
    outputs = pytest.importorskip("transformers.modeling_outputs")
    module = modules.Calling(lambda x: outputs.ImageClassifierOutput(logits=x + 1))
    torch.export.save(torch.export.export(module, (torch.ones(4),)), "m.pt2")
    script = "import tilewright as tw; print(tw.evaluate(tw.load('m.pt2'))['logits'])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[2. 2. 2. 2.]\n"


def test_what_cannot_be_exported_is_an_error_that_names_its_cause(torch, modules):
    x = torch.randn(4, 4)
    for module, args, cause in [
        (modules.mlp(), None, "needs example arguments"),
        (modules.mlp(), (x,), "cannot trace Sequential: .*same reduction dim"),
        (modules.Calling(lambda x: x if x.sum() > 0 else -x), (x,), "cannot trace Calling: .*data-dependent"),
        (modules.Calling(torch.linalg.eigvalsh), (x,), "cannot export <Calling> to ONNX: .*eigh"),
        (modules.Calling(lambda x: (x, 3)), (x,), "returns 3, which is not a tensor"),
        (modules.mlp().to("meta"), (torch.empty(32, device="meta"),), "`0.weight` is on the meta device"),
        (modules.Calling(torch.atan), (x,), "<Calling>: these ops are not supported:\n  Atan"),
    ]:
        with pytest.raises(tw.Error, match=cause):
            tw.load(module, args=args)


def test_without_torch_the_error_names_the_extra():
    script = "import sys; sys.modules['torch'] = None; import tilewright.cli; tilewright.cli.main()"
    done = subprocess.run([sys.executable, "-c", script, "run", "m.pt2"], capture_output=True, text=True)
    assert done.returncode == 2 and "tilewright[torch]" in done.stderr
