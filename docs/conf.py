"""Sphinx configuration. `make docs` builds the manual, with warnings as errors."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

project = "ccce"
release = metadata.version("ccce")
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
default_role = "literal"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False

html_theme = "pydata_sphinx_theme"
html_title = f"ccce {release}"
html_show_copyright = html_show_sourcelink = False
html_theme_options = {"header_links_before_dropdown": 5, "navigation_depth": 2}
html_sidebars = {"*": [], "generated/*": ["sidebar-nav-bs"]}  # only the reference has subpages
toc_object_entries_show_parents = "hide"


def run_examples(app):
    subprocess.run([sys.executable, Path(app.srcdir, "run_examples.py")], check=True)


def setup(app):
    app.connect("builder-inited", run_examples)
