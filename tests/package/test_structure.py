"""The package's layers, public names, stubs and docstring examples."""

import ast
import doctest
import inspect
import subprocess
import sys
from collections import Counter
from importlib import import_module
from importlib.resources import files
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

import ccce
from ccce import _kernels

# A module imports only from its own layer and those before it.
LAYERS = [
    "_kernels",
    "_utils",
    "_inputs",
    "serving",
    "capi",
    "cluster",
    "combine",
    "ensemble",
    "comparison",
    "datasets",
    "metrics",
    "plot",
]
ROOT = Path(ccce.__file__).parent
MODULES = {
    ".".join(["ccce", *path.relative_to(ROOT).with_suffix("").parts]).removesuffix(".__init__"): path
    for path in sorted(ROOT.rglob("*.py"))
}


def parse(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def imported_names(path):
    for node in ast.walk(parse(path)):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("module", [module for module in MODULES if module != "ccce"])
def test_imports_go_up_the_layers_and_use_only_public_names_of_others(module):
    allowed = LAYERS[: LAYERS.index(module.split(".")[1]) + 1]
    for package, *inner in imported_names(MODULES[module]):
        if package == "ccce":
            assert inner[0] in allowed
        else:
            assert not any(part.startswith("_") for part in inner)


def test_importing_the_package_imports_nothing_else():
    code = "import sys, ccce; print([m for m in sys.modules if m.startswith(('ccce.', 'numpy', 'sklearn'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_type_checkers_see_the_same_objects_as_the_lazy_loader():
    stub = parse(ROOT / "__init__.pyi").body
    sources = {
        alias.name: node.module for node in stub if isinstance(node, ast.ImportFrom) for alias in node.names
    }
    assert sorted(sources) == dir(ccce) == sorted(ast.literal_eval(stub[-1].value))
    for name, module in sources.items():
        assert getattr(ccce, name) is getattr(import_module(module), name)


def compiled_kernels():
    names = [file.name.partition(".")[0] for file in files("ccce._kernels").joinpath("baseline").iterdir()]
    return sorted({tuple(name.rsplit("_", 2)[:2]) for name in names if name.endswith("_baseline")})


def check_stub(nodes, compiled, defined_in):
    declared = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    defined = {
        name for name, value in vars(compiled).items() if getattr(value, "__module__", None) == defined_in
    }
    assert {name for name in defined if not name.startswith("_")} <= declared.keys()
    for name, node in declared.items():
        if isinstance(node, ast.ClassDef):
            check_stub(node.body, getattr(compiled, name), defined_in)
        elif not name.startswith("__") and callable(getattr(compiled, name)):
            parameters = inspect.signature(getattr(compiled, name)).parameters.values()
            arguments = node.args
            expected = [
                argument.arg for argument in arguments.posonlyargs + arguments.args + arguments.kwonlyargs
            ]
            n_defaults = len(arguments.defaults) + len(list(filter(None, arguments.kw_defaults)))
            assert [parameter.name for parameter in parameters] == expected, name
            assert sum(parameter.default is not parameter.empty for parameter in parameters) == n_defaults, (
                name
            )
    for node in nodes:
        if isinstance(node, ast.AnnAssign):
            assert hasattr(compiled, node.target.id)


@pytest.mark.parametrize(("kernel", "precision"), compiled_kernels())
def test_each_kernel_matches_its_stub(kernel, precision, variant):
    (stub,) = ROOT.glob(f"_kernels/*/{kernel}.pyi")
    module = _kernels.compiled(kernel, precision, variant)
    check_stub(parse(stub).body, module, module.__name__)


def test_each_stub_has_a_kernel():
    common = {stub.stem: stub for stub in ROOT.glob("_kernels/common/*.pyi")}
    stubs = {stub.stem for stub in ROOT.glob("_kernels/*/*.pyi")}
    assert stubs - common.keys() == {kernel for kernel, _ in compiled_kernels()}
    for name, stub in common.items():
        module = import_module(f"ccce._kernels.common.{name}")
        check_stub(parse(stub).body, module, module.__name__)


def test_no_two_modules_or_classes_share_a_name():
    modules = [path.stem.strip("_") for path in MODULES.values() if path.stem != "__init__"]
    nodes = [node for path in MODULES.values() for node in parse(path).body]
    classes = [node.name.strip("_") for node in nodes if isinstance(node, ast.ClassDef)]
    assert [name for name, count in Counter(modules + classes).items() if count > 1] == []


@pytest.mark.parametrize("module", [name for name, path in MODULES.items() if b">>>" in path.read_bytes()])
def test_docstring_examples(module):
    matplotlib.use("agg")
    outcome = doctest.testmod(
        import_module(module), optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    )
    pyplot.close("all")
    assert outcome.attempted
    assert not outcome.failed


def public_objects():
    modules = [
        ccce,
        *(import_module(f"ccce.{name}") for name in ("comparison", "metrics", "plot", "serving")),
    ]
    return {name: getattr(module, name) for module in modules for name in module.__all__}


@pytest.mark.parametrize("name", public_objects())
def test_every_public_name_has_an_example_and_every_estimator_its_attributes(name):
    documented = public_objects()[name]
    assert ">>>" in documented.__doc__
    assert "{shared" not in documented.__doc__
    assert "Attributes\n" in documented.__doc__ or not hasattr(documented, "fit")
