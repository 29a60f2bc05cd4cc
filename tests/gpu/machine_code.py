"""Usage: machine_code.py CUDA_MODULE

Checks the machine code of the main kernels: the products have tensor instructions, and none uses
local memory, which is where spilled registers go.
"""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

SKIPPED = 77
# Each with an instruction that it must have.
KERNELS = {
    "screen_kernel": r"IMMA\.16832",
    "scan_kernel": r"LDG\.E\.128",
    "rescore_kernel": r"LDG\.E\.128",
    "select_kernel": "ATOMS",
    "distances_kernel": "[HD]MMA",
    "sums_kernel": "DMMA",
}


def disassemble(module):
    """Yields the architecture, the name and the code of each kernel."""
    wheels = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin")
    path = os.pathsep.join([*map(str, wheels), os.environ["PATH"]])
    text = subprocess.check_output(
        ["cuobjdump", "--dump-sass", module], env={"PATH": path}, text=True
    )
    for architecture, file in re.findall(r"code for sm_(\d+)(.*?)(?=code for sm_|\Z)", text, re.S):
        for function in file.split("Function : ")[1:]:
            yield int(architecture), *function.split("\n", 1)


def main(module):
    seen = {}
    faults = []
    for architecture, name, code in disassemble(module):
        kernel = next((kernel for kernel in KERNELS if kernel in name), None)
        if kernel is None or architecture < 80:
            continue
        seen.setdefault(architecture, set()).add(kernel)
        if re.search(r"\b(LDL|STL)\b", code):
            faults.append(f"sm_{architecture}: {name} uses local memory")
        if not re.search(KERNELS[kernel], code):
            faults.append(f"sm_{architecture}: {name} lacks {KERNELS[kernel]}")
    for architecture, kernels in seen.items():
        print(f"sm_{architecture}: checked {', '.join(sorted(kernels))}")
        faults += [f"sm_{architecture} lacks {kernel}" for kernel in set(KERNELS) - kernels]
    return "\n".join(faults) or (0 if seen else SKIPPED)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
