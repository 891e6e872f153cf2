"""What the files that a `Profile` itself imports need of one."""

from typing import Protocol

from tilewright.machine.description import Machine
from tilewright.runtime.profile.manifest import Manifest
from tilewright.runtime.profile.naming import Naming
from tilewright.runtime.timing.spans import Columns


class Recorded(Protocol):
    @property
    def manifest(self) -> Manifest: ...
    @property
    def machine(self) -> Machine: ...
    @property
    def spans(self) -> Columns: ...
    @property
    def path(self) -> Columns: ...
    @property
    def links(self) -> Columns: ...
    @property
    def naming(self) -> Naming: ...
