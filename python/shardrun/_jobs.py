"""A function and a result type for each job. _jobs.pyi lists them."""

from collections.abc import Callable

from . import _core
from ._declarations import docstring, result_name, signature
from ._result import Result
from ._session import current

__all__: list[str] = []


def _make_function(job: _core.JobSpec, result_type: type[Result]) -> Callable[..., Result]:
    declared = signature(job)
    leading = [name for name, p in declared.parameters.items() if p.kind != p.KEYWORD_ONLY]

    def run(*positional: object, **options: object) -> Result:
        # Binding is slow, so it is used only to raise Python's own error.
        if len(positional) > len(leading):
            declared.bind(*positional, **options)
        for name, value in zip(leading, positional, strict=False):
            if name in options:
                declared.bind(*positional, **options)
            options[name] = value
        return result_type(*current().call(job, options))

    run.__name__ = run.__qualname__ = job.name
    run.__doc__ = docstring(job)
    run.__dict__["__signature__"] = declared
    return run


def _define(job: _core.JobSpec) -> None:
    members = {"_declared": {output.name for output in job.outputs}, "__module__": __name__}
    result_type = type(result_name(job), (Result,), members)
    made = {job.name: _make_function(job, result_type), result_name(job): result_type}
    globals().update(made)
    __all__.extend(made)


for _name in _core.job_names():
    _define(_core.job(_name))
