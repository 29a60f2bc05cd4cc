"""Runs each page's `python` and `sh` blocks, in order, in a folder of its own."""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = ("numpy", "scipy", "matplotlib", "h5py", "pandas", "pyarrow", "sklearn", "shardrun")
INTERPRETERS = {"python": [sys.executable, "-c"], "sh": ["bash", "-e", "-o", "pipefail", "-c"]}


def main() -> int:
    if not all(map(importlib.util.find_spec, PACKAGES)):
        print("skipped: see tests/requirements.txt")
        return 77
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    count = 0
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        blocks = re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.S | re.M)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "examples").symlink_to(ROOT / "examples")
            for language, code in blocks:
                print(f"{page.name}: {code.splitlines()[0]}", flush=True)
                subprocess.run([*INTERPRETERS[language], code], cwd=folder, check=True)
        count += len(blocks)
    return 0 if count > 0 else 1


if __name__ == "__main__":
    raise SystemExit(main())
