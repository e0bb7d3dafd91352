"""What this installation is and which kernels it runs."""

import platform
from importlib.metadata import version

from ccce import _kernels
from ccce._utils.threads import thread_count

__version__ = version("ccce")


def show_config() -> None:
    """Print the kernel variant in use, the default thread count and the versions that matter.

    Set the environment variable ``CCCE_KERNELS`` before import to force a variant.

    Examples
    --------
    >>> import ccce
    >>> ccce.show_config()
    ccce ... on Python ...
    kernels: ...
    """
    print(f"ccce {__version__} on Python {platform.python_version()}, {platform.platform()}")
    print(f"kernels: {_kernels.variant} (this CPU runs {', '.join(_kernels.VARIANTS)})")
    print(f"threads: {thread_count(None)}")
    print(", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "scikit-learn")))
