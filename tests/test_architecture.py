"""The rules of docs/architecture.md that import-linter cannot see."""

import ast

from helpers import ROOT

from deepwarp.core import likelihoods

SOURCE = ROOT / "src" / "deepwarp"
PATHS = sorted(SOURCE.rglob("*.py"))
OF_TUPLES = {"_replace", "_asdict", "_make", "_fields", "_exit"}


def nodes(kind, *packages):
    for path in PATHS:
        if not packages or path.relative_to(SOURCE).parts[0] in packages:
            yield from (
                (path, n) for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, kind)
            )


def test_nothing_above_the_estimators_reads_a_private_attribute():
    reads = [
        f"{path.name}: {ast.unparse(node)}"
        for path, node in nodes(ast.Attribute, "analysis", "report", "cli")
        if node.attr.startswith("_") and not node.attr.endswith("__") and node.attr not in OF_TUPLES
        if ast.unparse(node.value) != "self"
    ]
    assert reads == []


def test_nothing_outside_the_likelihoods_asks_which_one_it_has():
    kinds = {
        name
        for name in likelihoods.__all__
        if hasattr(getattr(likelihoods, name), "variational_expectations")
    }
    asked = [
        f"{path.name}: {ast.unparse(node)}"
        for path, node in nodes(ast.Call)
        if path.parent.name != "likelihoods" and ast.unparse(node.func) == "isinstance"
        if kinds & {n.id for n in ast.walk(node.args[1]) if isinstance(n, ast.Name)}
    ]
    assert "Gaussian" in kinds and asked == []


def test_every_name_that_a_script_imports_from_the_package_exists():
    """No test runs the benchmarks or the reproductions, so a rename would break them unseen."""
    scripts = [*ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("reproductions/*.py")]
    imports = {
        ast.unparse(node)
        for path in scripts
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "deepwarp"
    }
    assert len(imports) > 20
    exec("\n".join(imports), {})
