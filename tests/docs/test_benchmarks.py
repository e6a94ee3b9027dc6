"""No test runs a benchmark, so this is all that notices when a module that one needs has moved."""

import importlib
import pkgutil

import benchmarks


def test_every_benchmark_imports():
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    assert "gate" in names
    for name in names:
        importlib.import_module(f"benchmarks.{name}")
