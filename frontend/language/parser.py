"""From `.tw` text to a graph: the entry point, and the statements of the top level."""

from collections.abc import Mapping
from numbers import Integral

from lark import Token

from tilewright.base.dtypes import TensorType
from tilewright.base.errors import Error, Source, Span, suggest
from tilewright.frontend.graph.ir import Graph, Value
from tilewright.frontend.graph.limits import MAX_INTEGER
from tilewright.frontend.language.statements import StatementReader, ends_in_return
from tilewright.frontend.language.syntax import Syntax, name_of, read_syntax


def parse(text: str, name: str = "<string>", dims: Mapping[str, int] | None = None) -> Graph:
    """The graph of a program. `dims` replaces the values of its `dim` statements."""
    source = Source(name, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
    return _ProgramReader(source, dims or {}).read(read_syntax(source))


class _ProgramReader(StatementReader):
    def __init__(self, source: Source, overrides: Mapping[str, int]) -> None:
        super().__init__(source)
        self._overrides = overrides
        self._dims: dict[str, int] = {}
        self._outputs: dict[str, Value] = {}

    def read(self, program: Syntax) -> Graph:
        self._check_overrides(program)
        for statement in program.children:
            if statement.data == "define":
                self._define(statement)
        for statement in program.children:
            match statement.data:
                case "dim":
                    for binding in statement.children[1:]:
                        self._dim(*binding.children)
                case "declare":
                    self._declare(*statement.children)
                case "output":
                    for token in statement.children[1].children:
                        self._output(token)
                case kind if kind != "define":
                    self.execute(statement)
        if not self._outputs:
            span = self.span(program.children[-1]) if program.children else Span(self.source, 1, 1)
            raise Error("the program has no output", span, "end it with `output NAME`")
        names = self.builder.names
        outputs = dict(zip(self._outputs, names.final(self._outputs.values()), strict=True))
        return Graph(names.applied(self.builder.nodes), outputs, self.source, self._dims)

    def _check_overrides(self, program: Syntax) -> None:
        statements = [statement for statement in program.children if statement.data == "dim"]
        declared = [name_of(binding.children[0]) for dim in statements for binding in dim.children[1:]]
        for name, value in self._overrides.items():
            if name not in declared:
                raise Error(f"{self.source.name} has no dim `{name}`", help=suggest(str(name), declared, "dims"))
            if isinstance(value, bool) or not isinstance(value, Integral) or abs(int(value)) > MAX_INTEGER:
                raise Error(f"the dim `{name}` must be an integer of 64 bits", help=f"give one, as in {name}=8")

    def _define(self, statement: Syntax) -> None:
        _, token, parameters, block = statement.children
        name = name_of(token)
        if name in self.defs:
            raise Error(f"the def `{name}` is already defined", self.span(token), "choose another name")
        if not ends_in_return(block):
            raise Error(f"`{name}` does not end with `return`", self.span(token), "add `return VALUE`")
        self.distinct(parameters.children)
        self.defs[name] = statement

    def _new_name(self, token: Token) -> str:
        name = name_of(token)
        if name in self.scope or self.builder.names.is_taken(name):
            raise Error(f"`{name}` is already defined", self.span(token), "choose another name")
        return name

    def _dim(self, token: Token, expression: Syntax) -> None:
        name = self._new_name(token)
        written = self.integer(expression, "a dim")
        self.builder.name_intermediates(name)
        self.scope[name] = self._dims[name] = int(self._overrides.get(name, written))
        self.fixed[name] = "a dim"

    def _declare(self, keyword: Token, token: Token, dtype: Syntax, shape: Syntax | None, key: Token | None) -> None:
        name = self._new_name(token)
        lengths = tuple(self.integer(length, "a length") for length in shape.children[1:]) if shape else ()
        if key is not None:
            self._check_key(keyword, key, lengths)
        attrs = {"key": name if key is None else key[1:-1]} if keyword == "param" else {}
        with self.builder.at(self.span(token)):
            value = self.builder.value(keyword.value, stated=TensorType(self.dtype(dtype), lengths), **attrs)
        self.builder.name_intermediates(self.bind(token, value))

    def _check_key(self, keyword: Token, key: Token, lengths: tuple[int, ...]) -> None:
        if keyword == "input":
            raise Error("only a param has a `from` key", self.span(key), "an input is found by its name")
        if key.count("{}") > min(len(lengths), 1):
            help = "use `{}` once, in the key of a param that has at least one axis"
            raise Error("`{}` stacks the first axis only", self.span(key), help)

    def _output(self, token: Token) -> None:
        name = name_of(token)
        if name in self._dims:
            raise Error(f"`{name}` is a dim", self.span(token), "assign it to another name first")
        if name in self._outputs:
            raise Error(f"`{name}` is already an output", self.span(token), "assign it to another name first")
        self._outputs[name] = self.as_tensor(token, self.look_up(token))
