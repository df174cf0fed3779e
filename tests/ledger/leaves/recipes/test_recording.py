"""What a job's recipe holds, for scripts as people write them."""

import json
import os
import platform
import shutil
import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest

import trainledger as tl
from tests.building import rows
from tests.ledger.leaves.recipes.authoring import Author, digest

TOKEN = "hf_" + "aB3dE5fG7h" * 3 + "Zq9X"
PASSWORD = "tr0ub4dor"
REVISION = "0123456789abcdef" * 2 + "01234567"
SNAPSHOT = f"../.cache/huggingface/hub/models--team--tiny/snapshots/{REVISION}"
FILES = {
    "train.py": """
        import json, mmap, os, sys
        import numpy as np
        import models.net
        import trainledger as tl
        import client

        settings = open("conf/data/digits.yaml").read() + json.load(open("tiny.json"))["width"]
        for name in (".env", "wandb_key.txt", "../.netrc", "linked.yaml", "../shared.yaml", "labels.json",
                     "data/table.csv", "data/example.py", "records.yaml", "../.cache/tool/index", "/proc/cpuinfo"):
            open(name).read()
        os.environ["LOADED"] = "7"
        rate = [os.environ.get(name) for name in ("LR", "MODE", "DB_PASSWORD", "FOLDER", "LOADED")]
        open(os.path.expanduser("~/.cache/huggingface/hub/models--team--tiny/snapshots/REVISION/tokenizer_config.json"))
        with tl.start_run(os.environ["LEDGER"], run_id=sys.argv[1]) as run:
            import late
            tokens = np.memmap("data/tokens.bin", dtype=np.uint8, mode="r")
            run.use_input("shards")
            open("notes.txt", "w").write("mine")
            open("notes.txt").read()
            open("big.bin", "rb").read(1)
            with open("big.bin", "wb") as file:
                file.write(b"overwritten")
            open("late.py", "a").write("# edited")
            run.log({"loss": 1.0})
        """.replace("REVISION", REVISION),
    "models/net.py": "WIDTH = 4\n",
    "late.py": "DEPTH = 2\n",
    "client.py": f"TOKEN = '{TOKEN}'\n",
    "unused.py": "",
    "conf/data/digits.yaml": "batch: 8\n",
    "tiny.json": '{"width": "4"}',
    "labels.json": '{"alice": 1, "bob": 0}',
    "records.yaml": "- name: alice\n- name: bob\n",
    ".env": f"DB_PASSWORD={PASSWORD}\n",
    "wandb_key.txt": "1234\n",
    "../.netrc": f"machine example.org password {PASSWORD}\n",
    "../shared.yaml": "outside: yes\n",
    "../.cache/tool/index": "cached",
    f"{SNAPSHOT}/tokenizer_config.json": "{}",
    f"{SNAPSHOT}/tokenizer.json": '{"model": 1}',
    "data/table.csv": "name,weight\nalice,61\n",
    "data/example.py": "print('an example in a corpus')\n",
    "data/tokens.bin": bytes(range(256)) * 8192,
    "shards/a/0.tar": b"shard",
    "big.bin": b"1" * 5_000_000,
}
STORED = ["conf/data/digits.yaml", "late.py", "models/net.py", "tiny.json", "train.py"]
START = "import os, sys\nimport trainledger as tl\n"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    author = Author(tmp_path_factory.mktemp("author"))
    author.write(FILES)
    (author.project / "linked.yaml").symlink_to(author.home / "shared.yaml")
    variables = {"LR": "3e-4", "MODE": "fast", "DB_PASSWORD": PASSWORD, "FOLDER": "/a/b", "UNNAMED": "1"}
    author.told = author.run("train.py", "job", "--api-key", TOKEN, **variables).stderr
    (author.recipe,) = author.recipes()
    author.write({"models/net.py": "WIDTH = 8\n", "data/table.csv": "name,weight\nalice,62\n"})
    author.write({name: FILES[name] for name in ("late.py", "big.bin")})
    author.run("train.py", "other", "--api-key", TOKEN, **variables)
    return author


@pytest.fixture
def author(tmp_path):
    return Author(tmp_path)


def test_code_and_configs_are_stored_as_they_were_read(job):
    assert [each.path for each in job.recipe.files] == STORED
    for name in STORED[:-1]:
        assert job.recipe.sources[name].digest == digest(FILES[name])
    assert job.recipe.gaps == ()


def test_data_and_all_outside_the_project_have_only_a_digest(job):
    data = ["labels.json", "records.yaml", "data/table.csv", "data/example.py", "data/tokens.bin"]
    expected = {name: FILES[name] for name in (*data, "shards/a/0.tar", "big.bin")}
    expected |= dict.fromkeys(("linked.yaml", "~/shared.yaml"), FILES["../shared.yaml"])
    expected |= {f"~{name[2:]}": content for name, content in FILES.items() if SNAPSHOT in name}
    found = {each.path: (each.digest, each.size_bytes) for each in job.recipe.inputs if each.digest}
    assert found == {name: (digest(content), len(content)) for name, content in expected.items()}
    assert not any(text in job.everything_stored() for text in ("alice", "outside: yes", "in a corpus"))


def test_a_model_from_the_hub_has_its_name_and_revision(job):
    found = {(each.repository, each.revision, each.certain) for each in job.recipe.inputs if each.repository}
    assert found == {("team/tiny", REVISION, True), ("team/tiny", REVISION, False)}


def test_no_secret_and_no_digest_of_one_is_in_the_ledger(job):
    assert job.recipe.credentials == [".env", "wandb_key.txt", "~/.netrc"]
    assert job.recipe.sources["client.py"].note == "secret"
    assert "client.py seems to hold a secret on line 1" in job.told
    digests = [digest(FILES[name]) for name in (".env", "wandb_key.txt", "../.netrc", "client.py")]
    assert not any(text in job.everything_stored() for text in (TOKEN, PASSWORD, *digests))


def test_the_command_the_versions_and_the_variables_that_the_code_names(job):
    launch = job.recipe.launch
    assert launch.command == ("python", "train.py", "job", "--api-key", "***")
    assert (launch.folder, launch.module_path, launch.python) == (".", (".",), platform.python_version())
    assert job.recipe.variables == {"LR": "3e-4", "MODE": "fast", "LEDGER": str(job.ledger)}
    assert job.recipe.packages["numpy"].version == np.__version__
    assert job.recipe.packages["trainledger"].version == metadata.version("trainledger")
    assert "torch" not in job.recipe.packages


def test_a_choice_of_kernels_is_recorded_though_no_code_names_it(author):
    author.write({"train.py": START + "tl.start_run(os.environ['LEDGER'], run_id='job').close()"})
    author.run("train.py", ONEDNN_MAX_CPU_ISA="AVX2", UNNAMED="1")
    assert author.recipes()[0].variables == {"LEDGER": str(author.ledger), "ONEDNN_MAX_CPU_ISA": "AVX2"}


def test_the_views_agree_with_the_reader(job):
    found = rows(job.ledger, "select path, digest, stored from sources where run_id = 'job'")
    assert sorted(tuple(row.values()) for row in found) == [
        (path, each.digest, each.stored) for path, each in job.recipe.sources.items()
    ]
    assert rows(job.ledger, "select distinct version from packages where name = 'numpy'") == [
        {"version": np.__version__}
    ]


def test_two_runs_store_their_shared_code_once_and_differ_where_they_do(job, cli):
    assert len(list((job.ledger / "blobs").iterdir())) == len(STORED) + 1
    assert job.recipe.code_digest not in (None, job.recipes("other")[0].code_digest)
    differences = cli("diff", job.ledger, "job", "other").out.splitlines()
    assert differences[1:] == ["These files differ: models/net.py.", "These inputs differ: data/table.csv."]


def test_checkout_writes_the_code_and_says_what_else_it_takes(job, cli, tmp_path):
    outcome = cli("checkout", job.ledger, "job", tmp_path / "code")
    written = sorted(str(path.relative_to(tmp_path / "code")) for path in tmp_path.rglob("*.*"))
    assert written == sorted([*STORED, "requirements.txt"])
    assert (tmp_path / "code/models/net.py").read_text() == "WIDTH = 4\n"
    assert f"numpy=={np.__version__}\n" in (tmp_path / "code/requirements.txt").read_text()
    assert "LR=3e-4 MODE=fast python train.py job --api-key '***'" in outcome.out
    assert f"data/table.csv: 21 bytes, SHA-256 {digest(FILES['data/table.csv'])}" in outcome.out
    assert ".env: a credential" in outcome.out
    assert "needs a new or empty folder" in cli("checkout", job.ledger, "job", tmp_path / "code").err
    assert "none for 2" in cli("checkout", job.ledger, "job", tmp_path / "x", "--attempt", 2).err
    assert json.loads(cli("checkout", job.ledger, "job", tmp_path / "y", "--json").out)["files"] == STORED


@pytest.mark.leaf
def test_the_code_survives_pruning_and_copying(job, tmp_path):
    shutil.copytree(job.ledger, tmp_path / "old")
    for blob in (tmp_path / "old/blobs").iterdir():
        os.utime(blob, (0, 0))
    assert tl.prune(tmp_path / "old", keep_last=0, artifacts=["*"]) == []
    tl.push(tmp_path / "old", tmp_path / "pushed")
    tl.pull(tmp_path / "pushed", tmp_path / "pulled")
    tl.export(tmp_path / "pulled", tmp_path / "exported", where="run_id = 'job'")
    assert tl.verify(tmp_path / "exported").blobs == len(STORED)
    assert list(tl.checkout(tmp_path / "exported", "job", tmp_path / "code").files) == STORED


@pytest.mark.leaf
def test_the_dashboard_lists_the_code_first(job):
    from trainledger.queries.engine.session import Session
    from trainledger.queries.leaves.dashboard.live import sql_of

    query = sql_of("run_page").partition("-- sources\n")[2].partition(";")[0]
    with Session(job.ledger) as session:
        listed = session.rows(query, {"run_id": "job"})
    assert [(row["path"], row["attempts"]) for row in listed[: len(STORED)]] == [
        (path, [1]) for path in STORED
    ]
    assert listed[0]["n_files"] == len(job.recipe.sources)


def test_a_killed_job_has_its_recipe(author):
    script = """run = tl.start_run(os.environ["LEDGER"], run_id="job")
import late
open("huge.bin", "rb").read(1)
run.commit()
os.kill(os.getpid(), 9)"""
    author.write({"train.py": START + script, "late.py": "", "huge.bin": b""})
    os.truncate(author.project / "huge.bin", 1 << 33)
    author.run("train.py", status=-9)
    (author.project / "huge.bin").unlink()
    (recipe,) = author.recipes()
    assert [each.path for each in recipe.files] == ["late.py", "train.py"]
    assert [(each.path, each.size_bytes, each.note) for each in recipe.inputs] == [
        ("huge.bin", 1 << 33, "hashing")
    ]


def test_what_another_program_changes_is_never_given_the_wrong_digest(author):
    script = """
import os, time, early
time.sleep(0.05)
os.system("echo 'A = 2' > early.py")
import trainledger as tl
open("small.csv").read(), open("big.bin").read()
os.system("echo 2 > small.csv; echo 2 >> big.bin; echo '# edited' >> train.py")
tl.start_run(os.environ["LEDGER"], run_id="job").close()
"""
    author.write({"train.py": script, "early.py": "A = 1", "small.csv": "1", "big.bin": "1" * 2_000_000})
    assert "early.py changed after it was imported" in author.run("train.py").stderr
    (recipe,) = author.recipes()
    assert {path: each.digest or each.note for path, each in recipe.sources.items()} == {
        "train.py": digest(script),
        "small.csv": digest("1"),
        "early.py": "changed",
        "big.bin": "changed",
    }
    assert recipe.code_digest is None


def test_each_run_of_a_process_has_a_whole_recipe_and_what_it_read_itself(author):
    script = """for name in ("first", "second"):
    with tl.start_run(os.environ["LEDGER"], run_id=name):
        open("table.csv").read()
    os.system("echo 2 > table.csv")
tl.start_run(os.environ["LEDGER"], run_id="private", record_code=False).close()"""
    author.write({"train.py": START + script, "table.csv": "1"})
    author.run("train.py")
    (first,), (second,) = author.recipes("first"), author.recipes("second")
    assert first.files == second.files != [] and first.packages == second.packages != {}
    assert first.sources["table.csv"].digest == digest("1")
    assert author.recipes("private") == []
    assert (second.sources["table.csv"].digest, second.gaps) == (digest("2\n"), ())


@pytest.mark.parametrize("variable", ["TRAINLEDGER_NO_CODE", "TRAINLEDGER_REDIRECT"])
def test_no_recipe_is_recorded_when_it_is_turned_off_or_in_a_replay(author, variable):
    author.write({"train.py": START + "tl.start_run(os.environ['LEDGER'], run_id='job').close()"})
    author.run("train.py", **{variable: author.ledger if "REDIRECT" in variable else "1"})
    assert author.recipes() == [] and not (author.ledger / "blobs").exists()


def test_workers_report_what_they_read_and_a_spawned_rank_knows_the_command(author):
    script = """
import multiprocessing, os

def read(name):
    open(name).read()

def rank():
    import trainledger as tl
    tl.start_run(os.environ["LEDGER"], run_id="rank").close()

if __name__ == "__main__":
    import trainledger as tl
    read("config.yaml")
    with tl.start_run(os.environ["LEDGER"], run_id="job"):
        for method, target, arguments in ("fork", read, ["a.txt"]), ("spawn", read, ["b.txt"]), ("spawn", rank, []):
            worker = multiprocessing.get_context(method).Process(target=target, args=arguments)
            worker.start()
            worker.join()
"""
    author.write({"train.py": script, "config.yaml": "a: 1", "a.txt": "a", "b.txt": "b"})
    author.run("train.py")
    (job,), (rank,) = author.recipes(), author.recipes("rank")
    assert {each.path: each.digest for each in job.inputs} == {"a.txt": digest("a"), "b.txt": digest("b")}
    assert (rank.launch.command, rank.files) == (("python", "train.py"), job.files)


def test_a_module_in_a_src_layout_runs_again_from_its_checkout(author, tmp_path):
    script = (
        START + "from lab import RATE\ntl.start_run(os.environ['LEDGER'], run_id='job').close()\nprint(RATE)"
    )
    files = {"src/lab/__init__.py": "RATE = 0.25", "src/lab/train.py": script}
    author.write(files | {"pyproject.toml": "", "work/empty": ""})
    author.run("-m", "lab.train", folder="work", PYTHONPATH=author.project / "src")
    done = tl.checkout(author.ledger, "job", tmp_path / "code")
    assert (done.files, done.command) == (
        tuple(files),
        f"cd ./work && LEDGER={author.ledger} PYTHONPATH=.:../src python -m lab.train",
    )
    shutil.rmtree(author.project)
    variables = {"PATH": os.path.dirname(sys.executable), "LEDGER": tmp_path / "again"}  # noqa: PTH120
    again = subprocess.run(
        done.command, shell=True, cwd=tmp_path / "code", env=variables, capture_output=True
    )
    assert again.stdout == b"0.25\n"


def test_a_script_in_the_home_folder_does_not_make_that_its_project(author):
    script = START + "import util\nopen('taxes/2025.yaml'), open('.tool.yaml'), open('run.yaml')\n"
    names = ("util.py", "taxes/2025.yaml", ".tool.yaml", "run.yaml", ".git/HEAD")
    author.write({f"../{name}": "a: 1" for name in names})
    author.write({"../train.py": script + "tl.start_run(os.environ['LEDGER'], run_id='job').close()"})
    author.run("train.py", folder="..")
    assert [each.path for each in author.recipes()[0].files] == ["run.yaml", "train.py", "util.py"]


def test_a_console_script_under_a_launcher_is_recorded_as_its_call(author):
    main = (
        START
        + "def main():\n    os.environ['RANK']\n    tl.start_run(os.environ['LEDGER'], run_id='job').close()"
    )
    entry = "#!python\nimport sys\nfrom lab import main\nif __name__ == '__main__':\n    sys.exit(main())\n"
    author.write({"lab.py": main, "../.local/bin/lab-train": entry})
    launcher = {
        "TORCHELASTIC_RUN_ID": "none",
        "RANK": "0",
        "WORLD_SIZE": "2",
        "ACCELERATE_MIXED_PRECISION": "bf16",
    }
    author.run(author.home / ".local/bin/lab-train", "--fast", PYTHONPATH=author.project, **launcher)
    (recipe,) = author.recipes()
    call = "import sys; sys.argv[0] = 'lab-train'; from lab import main; sys.exit(main())"
    assert recipe.launch.command == ("python", "-c", call, "--fast")
    assert (recipe.launch.launcher, recipe.launch.processes) == ("torchrun", 2)
    assert recipe.launch.launcher_settings == ("ACCELERATE_MIXED_PRECISION=bf16",)
    assert recipe.variables.keys() == {"LEDGER"}
    assert list(recipe.sources) == ["lab.py"]


def test_a_hydra_job_that_reads_from_compiled_code_and_in_a_loader(author):
    import torch
    from safetensors.torch import save_file

    script = """
import os
import hydra, torch
from safetensors.torch import load_file
import trainledger as tl

class Images(torch.utils.data.Dataset):
    def __len__(self): return 2
    def __getitem__(self, index): return len(open(f"{HERE}/images/{index}.png", "rb").read())

HERE = os.getcwd()

@hydra.main(config_path="conf", config_name="main", version_base=None)
def main(config):
    load_file(f"{HERE}/weights.safetensors")["w"].sum()
    with tl.start_run(os.environ["LEDGER"], run_id="job", config=config):
        list(torch.utils.data.DataLoader(Images(), num_workers=1))
        torch.save(torch.load(f"{HERE}/last.pt") + 1, f"{HERE}/last.pt")
        torch.save(torch.ones(1), "own.pt")
        torch.load("own.pt")

main()
"""
    configs = {"conf/main.yaml": "defaults: [{model: small}]", "conf/model/small.yaml": "width: 4"}
    author.write(
        {"train.py": script, "conf/model/large.yaml": "", "images/0.png": "0", "images/1.png": "1"} | configs
    )
    save_file({"w": torch.ones(2)}, author.project / "weights.safetensors")
    torch.save(torch.zeros(300_000), author.project / "last.pt")
    inputs = ["images/0.png", "images/1.png", "last.pt", "weights.safetensors"]
    expected = {name: digest((author.project / name).read_bytes()) for name in inputs}
    author.run("train.py", "hydra.job.chdir=true")
    (recipe,) = author.recipes()
    assert [each.path for each in recipe.files] == [*configs, "train.py"]
    assert {each.path: each.digest for each in recipe.inputs} == expected
    assert (recipe.launch.folder, recipe.packages["torch"].version) == (".", torch.__version__)


def test_use_input_names_what_is_wrong(tmp_path):
    with tl.start_run(tmp_path / "runs") as run:
        with pytest.raises(tl.BadInput, match="there is no file or folder"):
            run.use_input(tmp_path / "absent")
        with pytest.raises(tl.BadInput, match="found int"):
            run.use_input(3)
