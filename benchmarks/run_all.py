"""Prints every speed table: each feature through each interface, beside its fastest peer."""

import subprocess
import sys
from pathlib import Path

COMMANDS = [
    "scoring.py",
    "combiners.py",
    "soft_fit.py",
    "ccce_fit.py",
    "ensemble.py",
    "cython_api.py",
    *(f"lloyd.py {shapes} --dtype {dtype}" for shapes in ("low", "high") for dtype in ("float32", "float64")),
    *(f"seeding.py speed --dtype {dtype}" for dtype in ("float32", "float64")),
    "seeding.py pair",
    "default_kmeans.py large",
    "clustering_features.py",
    "dask_kmeans.py peer",
    "dask_combiners.py",
]


def main():
    """Runs the commands that contain any of the arguments, or all of them, each in a process of its own."""
    for command in COMMANDS:
        if any(word in command for word in sys.argv[1:] or [""]):
            print(f"\n## {command}", flush=True)
            subprocess.run([sys.executable, *command.split()], cwd=Path(__file__).parent, check=True)


if __name__ == "__main__":
    main()
