"""The files of a program: the model's own, and those that it imports."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path

from lark import Token

from tilewright.base.errors import Error, Source, listing
from tilewright.base.files import read_text
from tilewright.frontend.graph.limits import MAX_IMPORTS
from tilewright.frontend.language.syntax import LIBRARY, Syntax, bound_by, name_of, read_syntax, span_of

_IMPORTED = ("define", "dim", "const", "type")


@dataclass(eq=False)
class File:
    source: Source
    statements: list[Syntax]
    defs: set[str] = field(default_factory=set)  # its own, and those that it imports
    left_out: set[str] = field(default_factory=set)  # names that it binds by statements that are not imported
    library: "File | None" = None  # if it imports that, itself or through another file


class Files:
    """A file is known by its path from the model's folder. With `texts`, by those paths, no file is read."""

    def __init__(self, text: str, name: str, texts: Mapping[str, str] | None = None) -> None:
        self._folder, self._texts = Path(name).parent, texts
        self._by_path: dict[str, File] = {}
        self._by_text: dict[str, File] = {}
        self._library: File | None = None
        self.model = _parsed(name, text)
        # In order, with an import replaced by what it brings.
        self.statements = list(self._expanded(self.model, [Path(name).name]))

    @property
    def imported(self) -> dict[str, str]:
        library = {LIBRARY: self._library} if self._library else {}
        return {path: file.source.text for path, file in (self._by_path | library).items()}

    def _expanded(self, file: File, chain: list[str]) -> Iterator[tuple[File, Syntax]]:
        # Two paths can lead to one file, and only its text shows that on another computer too.
        is_first = self._by_text.setdefault(file.source.text, file) is file
        for statement in file.statements:
            if statement.data == "import":
                yield from self._import(file, statement.children[1], chain)
                continue
            if statement.data == "define":
                file.defs.add(name_of(statement.children[1]))
            if file is not self.model and statement.data not in _IMPORTED:
                file.left_out.update(map(name_of, bound_by(statement)))
            elif is_first:
                yield file, statement

    def _import(self, importer: File, written: Token, chain: list[str]) -> Iterator[tuple[File, Syntax]]:
        if written[1:-1] == LIBRARY:
            self._library = importer.library = self._library or _library((self._texts or {}).get(LIBRARY))
            return
        path = posixpath.normpath(posixpath.join(posixpath.dirname(chain[-1]), written[1:-1]))
        path, span = f"./{path}" if path == LIBRARY else path, span_of(importer.source, written)
        if path in chain:
            cycle = " imports ".join([*chain[chain.index(path) :], path])
            raise Error(f"the imports form a cycle: {cycle}", span, "move what they share to a file of its own")
        if path not in self._by_path:
            if len(self._by_path) == MAX_IMPORTS:
                raise Error(f"the program imports more than {MAX_IMPORTS} files", span, "join some of them")
            try:
                text = self._read(path)
            except Error as error:
                raise Error(error.message, span, error.help or "a path starts at the importing file's folder") from None
            self._by_path[path] = _parsed(str(self._folder / path), text)
            yield from self._expanded(self._by_path[path], [*chain, path])
        importer.defs |= self._by_path[path].defs
        importer.library = importer.library or self._by_path[path].library

    def _read(self, path: str) -> str:
        if not path.isprintable():
            raise Error("this path has a character that cannot be printed", help="remove it")
        if self._texts is None:
            return read_text(self._folder / path)
        if path not in self._texts:
            raise Error(f"the imports given have no `{path}`", help=f"they are: {listing(self._texts)}")
        return self._texts[path]


def _parsed(name: str, text: str) -> File:
    source = Source(name, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
    return File(source, read_syntax(source).children)


@cache
def _library(text: str | None = None) -> File:
    """By default the package's. A profile has the text that its run imported."""
    file = _parsed(LIBRARY, text or files(__package__).joinpath("std.tw").read_text(encoding="utf-8"))
    file.library = file
    return file


def library_defs(library: File | None = None) -> dict[str, Syntax]:
    statements = (library or _library()).statements
    return {name_of(statement.children[1]): statement for statement in statements if statement.data == "define"}
