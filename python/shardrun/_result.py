"""What a job returns."""

import json
from typing import Any

from . import _core
from ._session import current


class Result:
    """A job's outputs, as attributes and in the dict `outputs`. One not made is None."""

    def __init__(self, outputs: dict[str, Any], report: _core.Report | dict[str, Any]) -> None:
        self.outputs = outputs
        self._report = report

    @property
    def report(self) -> dict[str, Any]:
        """What the command writes as report.json."""
        if not isinstance(self._report, dict):
            self._report = dict(json.loads(self._report.json()))
        return self._report

    def __getattr__(self, name: str) -> Any:
        if name in self.outputs:
            return self.outputs[name]
        if name in getattr(type(self), "_declared", ()):
            return None
        raise AttributeError(f"there is no output {name!r}; there are {', '.join(self.outputs)}")

    def __dir__(self) -> list[str]:
        return [*self.outputs, "outputs", "report"]

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.outputs, self.report)

    def __repr__(self) -> str:
        outputs = ", ".join(f"{name}={array!r}" for name, array in self.outputs.items())
        return f"{type(self).__name__}({outputs})"


def generate(job: str, **sizes: float | str) -> dict[str, Any]:
    """Sample inputs for a job, by name. `shardrun generate JOB --help` lists the sizes."""
    return current().call(_core.generator(job), sizes)[0]
