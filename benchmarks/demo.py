"""The time and peak memory of `robotctl demo`, with an empty cache as on a first run. For Linux."""

import os
import resource
import subprocess
import sys
import tempfile
import time

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        started_s = time.perf_counter()
        command = [sys.executable, "-m", "robotctl", "demo"]
        subprocess.run(command, cwd=scratch, env=os.environ | {"XDG_CACHE_HOME": scratch}, check=True)
        peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
        print(f"{time.perf_counter() - started_s:.1f} s, {peak_gb:.2f} GB")
