"""The recorded versions are installed from wheels where the reviewer's differ."""

import os
import shutil
import zipfile

import pytest

from tests.replay.leaves.recipes.reviewing import audited, job
from trainledger.ledger.events.recipes import Package
from trainledger.replay.findings import NotReplayable
from trainledger.replay.leaves.recipes.packages import pins_to_install


def build_wheel(folder, version, code):
    info = f"tinyscale-{version}.dist-info"
    files = {
        "tinyscale.py": code,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: tinyscale\nVersion: {version}\nRequires-Dist: absent\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(path := folder / f"tinyscale-{version}-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return path


def test_the_recorded_version_is_installed_once_from_a_wheel_and_runs_only_inside(
    author, tmp_path, monkeypatch
):
    (wheels := tmp_path / "wheels").mkdir()
    mark = tmp_path / "imported"
    recorded = build_wheel(tmp_path, "1.0", f"FACTOR = 1\nopen({str(mark)!r}, 'w').close()")
    build_wheel(wheels, "2.0", "FACTOR = 2")
    with zipfile.ZipFile(recorded) as wheel:
        wheel.extractall(installed := author.home / "site-packages")
    author.write({"train.py": job("import tinyscale; run.log({'factor': tinyscale.FACTOR}, step=0)")})
    author.run("train.py", PYTHONPATH=os.pathsep.join([str(installed), os.environ["PYTHONPATH"]]))
    mark.unlink()
    (tmp_path / "uv.toml").write_text(f"no-index = true\noffline = true\nfind-links = [{str(wheels)!r}]\n")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))

    (wheels / "tinyscale-1.0.tar.gz").touch()
    finding = audited(author)
    assert (
        finding.verdict == "not_replayable"
        and "tinyscale 1.0, of which your index has no wheel" in finding.detail
    )
    shutil.move(recorded, wheels)
    assert audited(author).verdict == "exact"
    shutil.rmtree(wheels)
    assert audited(author).verdict == "exact"
    assert not mark.exists()


def test_only_what_differs_is_installed_and_torch_in_the_reviewers_own_build():
    recorded = {
        "torch": "2.11.0+cu128",
        "torchvision": "0.26.0+cu128",
        "triton": "3.6.0",
        "nvidia-cublas-cu12": "12.8.4.1",
        "nvidia-ml-py": "12.0",
        "numpy": "2.1",
        "trainledger": "0.0.1",
    }
    packages = [Package(*each) for each in recorded.items()]
    own = {"torch": "2.11.0+cpu", "numpy": "2.1.0", "trainledger": "0.2.0"}
    others = {"torchvision": "0.26.0+cpu", "nvidia-ml-py": "12.0"}
    assert pins_to_install(packages, own) == others
    assert pins_to_install(packages, own | {"torch": "2.13.0+cpu"}) == others | {"torch": "2.11.0+cpu"}
    with pytest.raises(NotReplayable, match=r"private 1\.0, which was installed from a folder"):
        pins_to_install([Package("private", "1.0", from_index=False)], own)
