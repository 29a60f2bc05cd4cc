import enum
from typing import Any

class Kind(enum.Enum):
    Flag = 0
    Integer = 1
    Real = 2
    Size = 3
    Choice = 4
    Text = 5
    Path = 6
    Array = 7
    Texts = 8
    NamedArrays = 9
    Table = 10

class Option:
    name: str
    kind: Kind
    value: str
    help: str
    fallback: str
    required: bool
    is_only_shown: bool

class OutputSpec:
    name: str
    help: str

class JobSpec:
    name: str
    summary: str
    options: list[Option]
    outputs: list[OutputSpec]

class Array:
    own_rows: tuple[int, int]
    def __init__(self, name: str, copied: object, /) -> None: ...

class Report:
    def json(self) -> str: ...

class Session:
    rank: int
    size: int
    backend: str
    def __init__(self, communicator: bytes | None, settings: dict[str, Any]) -> None: ...
    def call(self, job: JobSpec, options: dict[str, Any], /) -> tuple[dict[str, Any], Report]: ...
    def copy(self, name: str, array: object, /) -> Array: ...
    def join(self, name: str, rows: object, /) -> Array: ...

class Prepared:
    def __init__(self, session: Session, job: JobSpec, options: dict[str, Any], /) -> None: ...
    def call(self, options: dict[str, Any], /) -> dict[str, Any]: ...

def job_names() -> list[str]: ...
def job(name: str, /) -> JobSpec: ...
def prepared_search() -> JobSpec: ...
def generator(name: str, /) -> JobSpec: ...
def version() -> str: ...
def mpi_version() -> str: ...
def end_idle_threads() -> None: ...
