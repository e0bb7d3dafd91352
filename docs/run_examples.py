"""Runs every Python block of the README and the manual, in order, with one namespace for each page."""

import argparse
import contextlib
import io
import re
import tempfile
import textwrap
from pathlib import Path

import matplotlib
from matplotlib import pyplot

DOCS = Path(__file__).resolve().parent
BLOCK = re.compile(
    r"^(?P<indent> *)```python\n(?P<code>.*?)^(?P=indent)```\n(\s*!\[[^\]]*\]\((?P<picture>[^)]+)\))?",
    re.MULTILINE | re.DOTALL,
)


def run(page, redraw):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # Blank lines in front make a traceback show the page's own line numbers.
        source = "\n" * text.count("\n", 0, block.start("code")) + textwrap.dedent(block["code"])
        exec(compile(source, page, "exec"), namespace)
        if redraw and block["picture"] and pyplot.get_fignums():
            pyplot.savefig(page.parent / block["picture"], dpi=100)
        pyplot.close("all")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, help="only these, showing what they print")
    parser.add_argument(
        "--redraw", action="store_true", help="save each figure over the picture after its block"
    )
    options = parser.parse_args()
    matplotlib.use("agg")
    for page in [page.resolve() for page in options.pages] or [
        DOCS.parent / "README.md",
        *sorted(DOCS.glob("*.md")),
    ]:
        output = contextlib.nullcontext() if options.pages else contextlib.redirect_stdout(io.StringIO())
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), output:
            run(page, options.redraw)


if __name__ == "__main__":
    main()
