"""The benchmarks are too slow to run here, but they must keep up with the names that they import."""

import ast
import importlib
import sys

import pytest

from tests.support import ROOT

SCRIPTS = [
    pytest.param(path, id=path.name, marks=[pytest.mark.extras] if path.name == "detectors.py" else [])
    for path in sorted((ROOT / "benchmarks").glob("*.py"))
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_everything_that_a_benchmark_imports_exists(script, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(script.parent)])
    imports = [node for node in ast.walk(ast.parse(script.read_text())) if isinstance(node, ast.ImportFrom)]
    assert imports
    for node in imports:
        module = importlib.import_module(node.module)
        for alias in node.names:
            assert hasattr(module, alias.name) or importlib.import_module(f"{node.module}.{alias.name}")
