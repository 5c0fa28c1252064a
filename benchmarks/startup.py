"""How long the program takes to answer --help, and to do a short run for the first and the second time."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main():
    with tempfile.TemporaryDirectory() as folder:
        program, environment = (
            Path(sys.executable).with_name("valuefn"),
            os.environ | {"NUMBA_CACHE_DIR": folder},
        )

        def seconds(*args):
            began = time.perf_counter()
            subprocess.run([program, *args], cwd=folder, env=environment, check=True, capture_output=True)
            return time.perf_counter() - began

        short = "train", "MountainCar-v0", "--steps", "10000"
        print(f"--help: {min(seconds('--help') for _ in range(5)):.2f} s, the best of 5")
        print(f"A short run, compiling: {seconds(*short):.1f} s")
        print(f"The same again: {min(seconds(*short) for _ in range(5)):.2f} s, the best of 5")


if __name__ == "__main__":
    main()
