import subprocess
import sys
from pathlib import Path

import pytest

import trainledger as tl


@pytest.mark.parametrize(
    "command", [[Path(sys.executable).with_name("trainledger")], [sys.executable, "-m", "trainledger"]]
)
def test_no_file_in_the_current_folder_runs_in_place_of_a_library(tmp_path, command):
    with tl.start_run(tmp_path / "theirs") as run:
        run.log({"loss": 1.0})
    for name in ("pytz", "pandas", "msgspec", "numpy", "click", "duckdb", "secrets", "cython"):
        (tmp_path / f"theirs/{name}.py").write_text(
            f"open({str(tmp_path / 'ran')!r}, 'w')\nraise ImportError"
        )
    sql = "select value, now() from metrics"
    done = subprocess.run(
        [*command, "sql", ".", sql], cwd=tmp_path / "theirs", capture_output=True, text=True
    )
    assert not (tmp_path / "ran").exists()
    assert done.returncode == 0, done.stderr
