"""The jobs' signatures and docstrings, made from the declarations that also make `--help`."""

import re
import textwrap
from inspect import Parameter, Signature
from itertools import takewhile

from . import _core
from ._core import JobSpec, Kind, Option

_TYPES = {
    Kind.Flag: "bool",
    Kind.Integer: "int",
    Kind.Real: "float",
    Kind.Size: "int | str",
    Kind.Text: "str | list[str]",
    Kind.Path: "str | PathLike[str]",
    Kind.Array: "object",
    Kind.Texts: "str | Iterable[str]",
    Kind.NamedArrays: "object",
    Kind.Table: "object",
}

_STUB_HEAD = """# Made by: python -c "from shardrun._declarations import stub; print(stub())"
from collections.abc import Iterable
from os import PathLike
from typing import Any, Literal

from ._result import Result
"""


def result_name(job: JobSpec) -> str:
    return f"{job.name.title()}Result"


def signature(job: JobSpec) -> Signature:
    """The first option, and the required ones that follow it, may also be given by position."""
    options = _options(job)
    leading = 1 + len(list(takewhile(lambda option: option.required, options[1:])))
    return Signature(
        [
            Parameter(
                _keyword(option),
                Parameter.POSITIONAL_OR_KEYWORD if place < leading else Parameter.KEYWORD_ONLY,
                default=_default(option),
            )
            for place, option in enumerate(options)
        ]
    )


def docstring(job: JobSpec) -> str:
    def entry(name: str, text: str) -> str:
        # The command's remark on standard input does not hold here.
        text = re.sub(r"; give - .*standard input", "", text)
        text = re.sub(r"--([a-z-]+)", lambda match: match[1].replace("-", "_"), text)
        return textwrap.fill(f"{name}: {text}", 88, initial_indent="  ", subsequent_indent="    ")

    options = [entry(_keyword(option), option.help) for option in _options(job)]
    outputs = [entry(output.name, output.help) for output in job.outputs]
    return "\n".join([f"{job.summary}.", "", "Args:", *options, "", "Returns:", *outputs])


def stub() -> str:
    jobs = [_core.job(name) for name in _core.job_names()]
    names = [name for job in jobs for name in (job.name, result_name(job))]
    lines = [_STUB_HEAD, "__all__ = [", *(f'    "{name}",' for name in names), "]"]
    for job in jobs:
        lines += ["", f"class {result_name(job)}(Result):"]
        lines += [f"    {output.name}: Any" for output in job.outputs]
        lines += ["", f"def {job.name}("]
        parameters = list(signature(job).parameters.values())
        keywords = [each for each in parameters if each.kind == Parameter.KEYWORD_ONLY]
        for option, parameter in zip(_options(job), parameters, strict=True):
            lines += ["    *,"] if keywords[:1] == [parameter] else []
            lines.append(f"    {parameter.name}: {_annotation(option)},")
        lines.append(f") -> {result_name(job)}:")
        lines.append(textwrap.indent(f'"""{docstring(job)}\n"""', "    "))
    return "\n".join(lines)


def _options(job: JobSpec) -> list[Option]:
    """Without those that only affect what the command prints."""
    return [option for option in job.options if not option.is_only_shown]


def _keyword(option: Option) -> str:
    return option.name.replace("-", "_")


def _default(option: Option) -> object:
    if option.required:
        return Parameter.empty
    if not option.fallback:
        return False if option.kind == Kind.Flag else None
    return {Kind.Integer: int, Kind.Real: float}.get(option.kind, str)(option.fallback)


def _annotation(option: Option) -> str:
    words = (word if word.isdigit() else f'"{word}"' for word in option.value.split("|"))
    name = _TYPES.get(option.kind, f"Literal[{', '.join(words)}]")
    default = _default(option)
    if default is Parameter.empty:
        return name
    if default is None:
        return f"{name} = None" if name == "object" else f"{name} | None = None"
    return f"{name} = {default!r}".replace("'", '"')
