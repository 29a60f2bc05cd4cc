"""Rewrite CMake's compile commands for clang-tidy.

Nearly all of its time goes on the libraries' headers, so each target's sources are joined into
one file that reads them once. Their private names must therefore differ within a namespace.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

GCC_ONLY_FLAGS = ("-fno-tree-pre", "-fno-tree-ter", "-Wno-restrict")


def main(source: Path, target: Path) -> None:
    groups: dict[str, list[dict[str, str]]] = defaultdict(list)
    for entry in json.loads(source.read_text()):
        flags, output = entry["command"].split(" -o ")
        name = Path(output.split(".dir/")[0]).name
        # The CUDA sources are linted as the tests build them, for the host.
        if name == "shardrun_cuda":
            continue
        # Highway includes such a file again for each SIMD target.
        if "foreach_target.h" in Path(entry["file"]).read_text():
            name += str(len(groups))
        groups[name].append(entry | {"command": flags})

    target.parent.mkdir(exist_ok=True)
    commands = []
    for name, entries in groups.items():
        joined = target.parent.resolve() / f"{name}.cpp"
        joined.write_text("".join(f'#include "{entry["file"]}"  // NOLINT\n' for entry in entries))
        flags = " ".join(
            word for word in entries[0]["command"].split(" ") if word not in GCC_ONLY_FLAGS
        )
        commands.append(entries[0] | {"command": f"{flags} -c {joined}", "file": str(joined)})
    target.write_text(json.dumps(commands))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
