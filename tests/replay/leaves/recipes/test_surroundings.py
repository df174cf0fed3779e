"""A replay has the paths in its author's variables, and the folders that were there before the job."""

import pytest

from tests.replay.leaves.recipes.reviewing import audited, hand_over, job

BODY = """
    data = Path(os.environ["DATA_DIR"], "train.txt").read_text()
    Path("out/last.txt").write_text("done")
    assert os.path.isdir(sys.argv[1]) and os.environ.get("BLOB", "") is not None
    os.mkdir("fresh")
    Path("fresh/note").write_text("made by the job")
    run.log({"loss": len(data)}, step=0)
"""


@pytest.mark.parametrize("sandbox", [True, False])
def test_a_path_in_a_variable_and_an_empty_output_folder(author, tmp_path, sandbox):
    author.write({"train.py": job(BODY)})
    for folder in (data := tmp_path / "my data", author.project / "out", author.project / "plots"):
        folder.mkdir()
    (data / "train.txt").write_text("1 2 3")
    author.run("train.py", "plots", DATA_DIR=data, BLOB="/wJalrXUtnFEMI/K7MDENG/bPxRfiCY")
    (data / "train.txt").unlink()
    assert "wJalrXUtnFEMI" not in author.everything_stored()
    finding = audited(author, data=[hand_over(tmp_path / "given", b"1 2 3")], sandbox=sandbox)
    assert finding.verdict == "exact", finding.detail
