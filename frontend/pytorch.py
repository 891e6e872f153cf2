"""Imports PyTorch modules, exported programs and `.pt2` files, through PyTorch's own ONNX exporter.

Only this file needs the `torch` extra, so import it when such a model is at hand.
"""

import logging
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from functools import partial
from importlib import import_module
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.errors import Error

try:
    import torch
    from onnxscript import ir, optimizer
    from torch.export.graph_signature import InputKind, OutputKind, OutputSpec
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils import _pytree as pytree
except ModuleNotFoundError as missing:
    _HELP = "run: pip install 'tilewright[torch]'"
    raise Error(f"reading a PyTorch model needs the `{missing.name}` package", help=_HELP) from None

from tilewright.frontend.onnx.modelfile import Export, ModelFile, first_line

OPSET = 23  # the first with Attention and RMSNormalization, which older ones spell out
_PROGRAM = re.compile(r"[^/]+/models/[^/]+\.json")
_CONTAINER = re.compile(r'\\"type\\": \\"([\w.]+)\\"')  # in the JSON of a pytree, which is a string in the program's


def export_to_onnx(source: Any, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None) -> ModelFile:
    """Of a module with its example arguments, an exported program, or the path of one."""
    if isinstance(source, torch.nn.Module):
        name, program = f"<{type(source).__name__}>", _traced(source, args, kwargs)
    else:
        name, program = (source, _loaded(source)) if isinstance(source, str) else ("<ExportedProgram>", source)
    _require_exportable(program, name)
    with _blaming(f"PyTorch cannot export {name} to ONNX", "write that op with others, which ONNX has"):
        model, specs = _converted(program)
        optimizer.inline(model)
        weights = set(model.graph.initializers.values())
        optimizer.fold_constants(model, should_fold=lambda node: None if weights.isdisjoint(node.inputs) else False)
        optimizer.remove_unused_nodes(model)
    examples, outputs = _examples(program), _output_names(program, model.graph)
    buffers = _name_outputs(model.graph, specs, outputs)
    examples |= {buffer: _as_input(model.graph, buffer) for buffer in buffers}
    dims = _name_dims(model.graph, examples)
    return ModelFile(ir.to_proto(model), Export(name, dims, buffers, examples, _InPyTorch(program, outputs)))


def _require_exportable(program: Any, name: str) -> None:
    for key, tensor in program.state_dict.items():
        if tensor.is_meta:
            help = 'give it memory with `module.to_empty(device="cpu")`, which is enough for a timing-only run'
            raise Error(f"{name}: `{key}` is on the meta device, and has no values", help=help)
    for spec in program.graph_signature.output_specs:
        if (value := getattr(spec.arg, "value", None)) is not None:
            raise Error(f"{name} returns {value!r}, which is not a tensor", help="return only tensors, or None")


def _converted(program: Any) -> tuple[Any, list[Any]]:
    """The ONNX model, and what its outputs are."""
    # The exporter's own optimizer would fold the weights into new ones, which data could not replace by their names.
    export = partial(torch.onnx.export, opset_version=OPSET, optimize=False, verbose=False)
    exported: Any = export(program)
    functional = exported.exported_program
    specs = list(functional.graph_signature.output_specs)
    if any(spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION) for spec in specs):
        # It drops what a module writes to its buffers, unless that is returned.
        functional.graph_signature.output_specs[:] = [OutputSpec(OutputKind.USER_OUTPUT, s.arg, None) for s in specs]
        functional.module_call_graph[0].signature.out_spec = pytree.tree_structure((0,) * len(specs))
        return export(functional).model, specs
    return exported.model, [spec for spec in specs if spec.kind == OutputKind.USER_OUTPUT]


@contextmanager
def _blaming(what: str, help: str) -> Iterator[None]:
    """PyTorch warns of its own affairs, and buries an error's cause under advice for its developers."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()), torch.no_grad():
            yield
    except Exception as problem:  # the module's own code runs here, and may raise anything
        cause: BaseException = problem
        while cause.__cause__:
            cause = cause.__cause__
        if re.search(r"Cache'> in output", str(cause)):
            help = 'pass kwargs={"use_cache": False}, or keep the cache in buffers of the module'
        raise Error(f"{what}: {first_line(cause)}", help=help) from problem
    finally:
        logging.disable(before)


def _traced(module: Any, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None) -> Any:
    name = type(module).__name__
    if args is None and kwargs is None:
        raise Error(f"the module {name} needs example arguments", help="pass them as in `tw.load(module, args=(x,))`")
    for path, part in module.named_modules():
        is_random = isinstance(part, torch.nn.modules.dropout._DropoutNd) and part.p
        if part.training and (is_random or getattr(part, "track_running_stats", False)):
            raise Error(f"`{path or name}` ({type(part).__name__}) is in training mode", help="call `module.eval()`")
    args = tuple(args) if isinstance(args, tuple | list) else () if args is None else (args,)
    help = "the module must run on these arguments, and may not branch on the values of tensors"
    # A fused attention's strides can make `contiguous` vanish from the trace, where the exporter then needs it.
    with _blaming(f"torch.export cannot trace {name}", help), sdpa_kernel(SDPBackend.MATH):
        args, kwargs = pytree.tree_map(_own_tensor, (args, dict(kwargs or {})))
        return torch.export.export(module, args, kwargs)


def _own_tensor(argument: Any) -> Any:
    """One tensor that is given twice would be traced as one input."""
    if isinstance(argument, np.ndarray):
        return _tensor(argument)
    return argument.detach().clone() if isinstance(argument, torch.Tensor) else argument


def _loaded(path: str) -> Any:
    try:
        Path(path).open("rb").close()
    except OSError as problem:
        raise Error(f"cannot read {path}: {problem.strerror}", help="check the path") from None
    help = "write it with `torch.export.save(torch.export.export(module, args), path)`, in this version of PyTorch"
    if not zipfile.is_zipfile(path):
        raise Error(f"{path} is not a whole .pt2 archive", help=help)
    with _blaming(f"PyTorch cannot read {path}", help), zipfile.ZipFile(path) as archive:
        programs = [archive.read(name).decode() for name in archive.namelist() if _PROGRAM.fullmatch(name)]
    if not programs:
        raise Error(f"{path} holds no exported program", help=help)
    for name in sorted({name for text in programs for name in _CONTAINER.findall(text)}):
        _require_container(path, name)
    with _blaming(f"PyTorch cannot read {path}", help), Path(path).open("rb") as file:
        return torch.export.load(file)


def _require_container(path: str, name: str) -> None:
    """PyTorch knows a class of arguments or results only once its module is imported, and else hides the cause."""
    if name.startswith("transformers.") and name not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
        with suppress(ImportError):
            import_module(name.rpartition(".")[0])
    if name not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
        help = "install its package, and import its module before `tw.load`; or return a tuple or a dict"
        raise Error(f"{path} takes or returns a `{name}`, which PyTorch does not know here", help=help)


def _tensor(array: Array) -> Any:
    if array.dtype.name == "bfloat16":  # which NumPy has only from ml_dtypes
        return torch.tensor(array.astype(np.float32), dtype=torch.bfloat16)
    return torch.from_numpy(np.array(array))


def _array(tensor: Any) -> Array:
    return np.array((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True))


def _examples(program: Any) -> dict[str, Array]:
    specs = [spec for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]
    pairs = zip(specs, pytree.tree_leaves(program.example_inputs), strict=False)
    return {spec.arg.name: _array(x) for spec, x in pairs if isinstance(x, torch.Tensor) and not x.is_meta}


def _output_names(program: Any, graph: Any) -> list[str]:
    """Each result's path in what `forward` returns, such as `logits` or `output.0`."""
    spec, taken = program.call_spec.out_spec, {*graph.initializers, *(value.name for value in graph.inputs)}
    names = []
    for path, _ in pytree.tree_flatten_with_path(spec.unflatten([torch.empty(0)] * spec.num_leaves))[0]:
        name = ".".join(re.findall(r"\w+", pytree.keystr(path)))
        name = name if re.match(r"\D", name) else f"output.{name}".rstrip(".")
        while name in taken:
            name += "_out"
        taken.add(name)
        names.append(name)
    return names


def _name_outputs(graph: Any, specs: Sequence[Any], names: Sequence[str]) -> dict[str, str]:
    """Returns the output that holds the new value of each buffer that the module writes to."""
    buffers = {spec.target: f"{spec.target}.next" for spec in specs if spec.kind == OutputKind.BUFFER_MUTATION}
    returned, made = iter(names), iter(list(graph.outputs))
    for value in (value for node in graph for value in node.outputs if value.name in names):
        value.name = f"{value.name}/inner"
    graph.outputs.clear()
    for spec in specs:
        if spec.kind == OutputKind.PARAMETER_MUTATION:
            raise Error(f"the module changes its parameter `{spec.target}`", help="make that a buffer")
        name = next(returned) if spec.kind == OutputKind.USER_OUTPUT else buffers.get(spec.target)
        # The exporter leaves out a result that is None. What is written to an input is no result.
        if getattr(spec.arg, "value", ...) is not None and (value := next(made)) is not None and name:
            graph.append(node := ir.node("Identity", [value], outputs=[ir.Value(name=name)]))
            graph.outputs.append(node.outputs[0])
    if not graph.outputs:
        raise Error("the module returns no tensor", help="return its results from `forward`")
    return buffers


def _as_input(graph: Any, buffer: str) -> Array:
    """Returns its first value."""
    if buffer not in graph.initializers:
        raise Error(f"the module writes the buffer `{buffer}`, and never reads it", help="return that value instead")
    value = graph.initializers.pop(buffer)
    first, value.const_value = np.array(value.const_value.numpy()), None
    graph.inputs.append(value)
    return first


def _name_dims(graph: Any, examples: Mapping[str, Array]) -> dict[str, int]:
    """PyTorch numbers its dynamic lengths. Each takes the name of its first axis, and the length of the example."""
    names: dict[str, str] = {}
    dims: dict[str, int] = {}
    for value in graph.inputs:
        lengths = list(value.shape)
        for axis, length in enumerate(lengths):
            if not isinstance(length, int):
                lengths[axis] = names.setdefault(str(length), f"{value.name}.{axis}")
                dims |= {lengths[axis]: examples[value.name].shape[axis]} if value.name in examples else {}
        value.shape = ir.Shape(lengths)
    return dims


class _InPyTorch:
    """Runs the program as it was traced, so that the check covers the exporter too."""

    def __init__(self, program: Any, outputs: Sequence[str]) -> None:
        self._program, self._outputs = program, outputs

    def __reduce__(self) -> tuple[Any, ...]:
        """A program does not pickle, so a copy of the graph is checked by its ONNX form."""
        return type(None), ()

    def __call__(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """`arrays` are the inputs and the initializers of the ONNX form, which has tied weights once."""
        signature, own = self._program.graph_signature, {**self._program.state_dict, **self._program.constants}

        def place(name: str) -> object:
            return own[name].data_ptr(), own[name].shape, own[name].stride()

        stored = {place(name): arrays[name] for name in own.keys() & arrays.keys()}

        def operand(spec: Any) -> Any:
            if spec.kind == InputKind.USER_INPUT:
                return _tensor(arrays[spec.arg.name]) if spec.arg.name in arrays else spec.arg.value
            return _tensor(stored[at]) if (at := place(spec.target)) in stored else own[spec.target].clone()

        with torch.no_grad():
            results = self._program.graph_module(*map(operand, signature.input_specs))
        pairs = zip(signature.output_specs, results, strict=True)
        returned = zip(self._outputs, (x for spec, x in pairs if spec.kind == OutputKind.USER_OUTPUT), strict=True)
        return {name: _array(x) for name, x in returned if isinstance(x, torch.Tensor)}
