"""Builds the package in downstream/ and imports it without installing it, for the tests and benchmarks."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from importlib import import_module
from pathlib import Path

import ccce

DOWNSTREAM = Path(__file__).with_name("downstream")


def build_and_import(folder, source=DOWNSTREAM):
    """The package's one module is named after its Cython source."""
    paths = {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        # Cython finds an installed wheel's .pxd by itself, but not that of an editable install.
        "PYTHONPATH": str(Path(ccce.__file__).parents[1]),
    }
    settings = {"build-dir": str(Path(folder, "build")), "setup-args": ["--vsenv"]}
    code = f"import mesonpy; mesonpy.build_wheel({str(folder)!r}, {settings!r})"
    build = subprocess.run(
        [sys.executable, "-c", code],
        cwd=source,
        env=os.environ | paths,
        capture_output=True,
        text=True,
    )
    if build.returncode:
        raise RuntimeError(build.stdout + build.stderr)
    with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
        wheel.extractall(folder)
    sys.path.append(str(folder))
    return import_module(next(source.glob("*.pyx")).stem)
