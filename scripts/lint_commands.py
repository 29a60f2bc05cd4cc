"""Rewrite CMake's compile commands for clang-tidy.

Nearly all of its time goes on the libraries' headers, so each target's C++ sources are joined into
one file that reads them once. Their private names must therefore differ within a namespace.
"""

import json
import re
import sys
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

GCC_ONLY_FLAGS = ("-fno-tree-pre", "-fno-tree-ter", "--param=ggc-min-heapsize=524288")
# Highway includes such a file again for each SIMD target, and search's API makes `Index` a class.
LONE_INCLUDES = ("foreach_target.h", "shardrun/search.hpp")
# Kernels work out offsets in 32 bits where those suffice, because a GPU has no wider multiplier.
CUDA_SETTINGS = """InheritParentConfig: true
Checks: -bugprone-implicit-widening-of-multiplication-result
"""


def cuda_flags(words: list[str], folder: Path) -> list[str]:
    """Clang's options in place of nvcc's."""
    toolkit = Path(words[0]).resolve().parents[1]
    # Clang includes this header, which CUDA 13 has dropped.
    (folder / "texture_fetch_functions.h").touch()
    (folder / ".clang-tidy").write_text(CUDA_SETTINGS)
    paths = [flag + path for flag, path in pairwise(words) if flag == "-isystem"]
    return [
        *("clang++", "-std=c++20", "--cuda-host-only", f"--cuda-path={toolkit}", "-nocudalib"),
        *("-Wno-unknown-cuda-version", f"-isystem{toolkit}/include/cccl", f"-idirafter{folder}"),
        *(word for word in words if word.startswith(("-D", "-I"))),
        *paths,
    ]


def main(source: Path, target: Path) -> None:
    groups: dict[str, list[dict[str, str]]] = defaultdict(list)
    for entry in json.loads(source.read_text()):
        if "nanobind-static" in entry["output"]:
            continue
        flags, output = entry["command"].split(" -o ")
        name = re.sub("_job_.*", "_jobs", Path(output.split(".dir/")[0]).name)
        if entry["file"].endswith(".cu"):
            name = f"cuda/{name}{len(groups)}.cu"
        elif any(mark in Path(entry["file"]).read_text() for mark in LONE_INCLUDES):
            name += f"{len(groups)}.cpp"
        else:
            name += ".cpp"
        groups[name].append(entry | {"command": flags})

    commands = []
    for name, entries in groups.items():
        joined = target.parent.resolve() / name
        joined.parent.mkdir(parents=True, exist_ok=True)
        joined.write_text("".join(f'#include "{entry["file"]}"  // NOLINT\n' for entry in entries))
        words = [word for word in entries[0]["command"].split(" ") if word not in GCC_ONLY_FLAGS]
        # The jobs are joined too, and each has libraries of its own.
        words += dict.fromkeys(re.findall(r"-isystem \S+", " ".join(e["command"] for e in entries)))
        flags = " ".join(cuda_flags(words, joined.parent) if joined.suffix == ".cu" else words)
        commands.append(entries[0] | {"command": f"{flags} -c {joined}", "file": str(joined)})
    target.write_text(json.dumps(commands))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
