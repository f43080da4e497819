"""The nets that bench/families.py writes are ones that Cortado trains."""

import json
import subprocess
import sys

import pytest


@pytest.mark.parametrize(("flags", "count"), [([], 13), (["--lstms"], 21)])
def test_each_net_has_a_plan_with_gradients(cortado, repository, flags, count):
    subprocess.run([sys.executable, repository / "bench/families.py", *flags, cortado.folder], check=True)
    solvers = sorted(cortado.folder.glob("*_solver.prototxt"))
    assert len(solvers) == count
    for solver in solvers:
        report = cortado.ok("memory", f"--solver={solver.name}", "--gpu=0", "--precision=bf16", "--json")
        assert json.loads(report.stdout)["parts"]["history"] > 0, solver.name
