"""Picks the compiled variant of each kernel for this CPU and for the data's precision."""

import os
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from ccce._kernels.common import cpu

VARIANTS = ("baseline", "avx2", "avx512")[: cpu.level() + 1]
variant = os.environ.get("CCCE_KERNELS") or VARIANTS[-1]
if variant not in VARIANTS:
    raise ImportError(f"CCCE_KERNELS is {variant!r}, but this CPU runs only {', '.join(VARIANTS)}.")


@cache
def compiled(kernel: str, precision: str, variant: str) -> ModuleType:
    return import_module(f"{__name__}.{variant}.{kernel}_{precision}_{variant}")


class Kernel:
    """Stands in for a kernel module. A call goes to the float32 build when its first argument is float32."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, function: str) -> Any:
        if function.startswith("_"):
            raise AttributeError(function)

        def call(first: Any, /, *args: Any, **kwargs: Any) -> Any:
            precision = "f32" if getattr(first, "dtype", None) == "float32" else "f64"
            return getattr(compiled(self._name, precision, variant), function)(first, *args, **kwargs)

        setattr(self, function, call)
        return call


def kernel_attribute(name: str) -> Kernel:
    """The module-level ``__getattr__`` of a family of kernels."""
    if name.startswith("_"):
        raise AttributeError(name)
    return Kernel(name)
