"""Rewrite CMake's compile commands for clang-tidy: one host command for each source."""

import json
import sys
from pathlib import Path

GCC_ONLY_FLAGS = (" -fno-tree-pre", " -fno-tree-ter", " -Wno-restrict")


def main(source: Path, target: Path) -> None:
    commands: dict[str, dict[str, str]] = {}
    for entry in json.loads(source.read_text()):
        # The CUDA sources are linted as the tests build them, for the host.
        if Path(entry["command"].split()[0]).name == "nvcc":
            continue
        for flag in GCC_ONLY_FLAGS:
            entry["command"] = entry["command"].replace(flag, "")
        commands[entry["file"]] = entry
    target.parent.mkdir(exist_ok=True)
    target.write_text(json.dumps(list(commands.values())))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
