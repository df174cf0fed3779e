import os
import re
import subprocess
import sys

import pytest

HEAVY = {"pandas", "torch", "scipy", "matplotlib", "plotly", "starlette", "PIL", "uv", "rich", "cryptography"}
JOB = """
import trainledger as tl

with tl.start_run("runs", config={"lr": 0.1}) as run:
    for step in range(3):
        run.log({"loss": float("nan"), "accuracy": None}, step)
        run.commit()
"""


def packages_loaded(folder, *arguments):
    command, variables = [sys.executable, *arguments], os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=True)
    # An import that fails is listed too, but has no submodules.
    return set(re.findall(r"^import time:.*\| +(\w+)\.", done.stderr, re.MULTILINE))


@pytest.mark.leaf
def test_a_job_and_a_listing_load_no_library_that_they_do_not_need(tmp_path, monkeypatch):
    for switch in ("CODE", "CONSOLE", "SYSTEM_METRICS"):
        monkeypatch.delenv(f"TRAINLEDGER_NO_{switch}", raising=False)
    (tmp_path / "train.py").write_text(JOB)
    job = packages_loaded(tmp_path, "train.py")
    listing = packages_loaded(tmp_path, "-m", "trainledger", "list", "runs")
    assert "pyarrow" in job and not job & {*HEAVY, "duckdb", "click"}
    assert "duckdb" in listing and not listing & HEAVY
