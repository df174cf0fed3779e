"""Real jobs, each audited with one command by a reviewer who has only its ledger and its data under other names.

`make test-recipes` runs these. They take minutes, and one downloads a pretrained model.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.replay.leaves.recipes.reviewing import audited, hand_over, job

DOCS = Path(__file__).parents[4] / "docs"
TEXT = (DOCS / "gpt.py").read_text()

LOOP = """
    import os, sys, numpy, torch
    import trainledger as tl

    is_distributed = "RANK" in os.environ
    if is_distributed:
        torch.distributed.init_process_group("gloo")
    rank, (name, rate, *fork) = int(os.environ.get("RANK", 0)), sys.argv[1:]
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 1)
    model = torch.nn.parallel.DistributedDataParallel(model) if is_distributed else model
    optimizer = torch.optim.Adam(model.parameters(), float(rate))
    rows = torch.tensor(numpy.fromfile("text.txt", numpy.uint8, 864) / 255).float().view(2, 12, 4, 9)[rank]
    ledger = os.environ.get("LEDGER", "runs")
    with tl.start_run(ledger, run_id=name, fork=next(iter(fork), None), config={"lr": rate}) as run:
        for batch in tl.watch(run, model, optimizer, keep_every=4).batches(list(rows)):
            loss = (model(batch[:, :8]) - batch[:, 8:]).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            run.log({"loss": loss.item()})
"""

TRAINER = """
    import os, torch, transformers
    import trainledger as tl

    MODEL = "sentence-transformers/all-MiniLM-L6-v2"
    lines = [line for line in open("text.txt") if len(line) > 40][:8]
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    options = {"padding": "max_length", "truncation": True, "max_length": 8}
    examples = [{**tokenizer(line, **options), "labels": len(line) % 2} for line in lines]
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL)
    model.base_model.embeddings.requires_grad_(False)
    arguments = transformers.TrainingArguments(
        "out", max_steps=4, per_device_train_batch_size=2, logging_steps=1, save_strategy="no", report_to="none"
    )
    with tl.start_run(os.environ.get("LEDGER", "runs"), run_id="job") as run:
        callback = tl.TrainerCallback(run, keep_every=2)
        transformers.Trainer(model, arguments, train_dataset=examples, callbacks=[callback]).train()
"""


@pytest.fixture
def review(author, tmp_path):
    author.write({"text.txt": TEXT})
    (data := tmp_path / "reviewer/data").mkdir()
    (data / "corpus").write_text(TEXT)

    def audit(*options):
        shutil.rmtree(author.home, ignore_errors=True)
        command = [
            sys.executable,
            "-m",
            "trainledger",
            "audit",
            author.ledger,
            "--run-code",
            "--data",
            "data",
        ]
        done = subprocess.run([*command, *options], cwd=data.parent, capture_output=True, text=True)
        print(done.stdout, done.stderr)
        return done.stdout

    return audit


def test_a_gpt_in_modules_that_was_resumed_at_a_lower_rate_after_an_edit(author, review, tmp_path):
    sizes = re.search("^WIDTH, .*\n", TEXT, re.MULTILINE)[0]
    model = TEXT[TEXT.index("class Block") : TEXT.index("def get_batch")]
    imports = "from torch import nn\nfrom torch.nn import functional\nfrom sizes import *\n"
    train = TEXT.replace(sizes, "from sizes import *\n").replace(model, "from model import GPT\n")
    train = train.replace('"runs"', repr(str(author.ledger)))
    train += (
        "    if it == 25 and Path('STOP').exists():\n        time.sleep(3)\n        os.kill(os.getpid(), 9)\n"
    )
    train = train.replace("import math\n", "import math\nimport os\nfrom pathlib import Path\n")
    author.write({"train.py": train, "model.py": imports + model, "sizes.py": sizes, "STOP": ""})
    command = "train.py", "text.txt", "--iters", "40", "--eval-every", "10"
    author.run(*command, status=-9, OMP_NUM_THREADS="2", MKL_NUM_THREADS="2")
    (author.project / "STOP").unlink()
    author.write({"model.py": imports + model.replace("Dropout(0.1)", "Dropout(0.25)")})
    author.run(*command, "--lr", "1e-3")
    printed = review()
    assert printed.startswith("gpt: exact") and "Replayed 40 of 40 steps" in printed

    (tmp_path / "reviewer/data/corpus").write_text(f"'{TEXT[1:]}")
    assert re.match(r"gpt: not_replayable\nThe input text\.txt .* data/corpus is like it", review())


def test_a_trainer_job_with_a_pretrained_model(author, review, tmp_path):
    author.write({"train.py": TRAINER})
    author.run("train.py", HF_HUB_OFFLINE="0")
    for number, path in enumerate(author.home.glob(".cache/huggingface/hub/*/snapshots/*/*")):
        shutil.copyfile(path, tmp_path / f"reviewer/data/{number}")
    assert review().startswith("job: exact")


def test_two_ranks_under_torchrun(author, review):
    author.write({"train.py": LOOP})
    author.run("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "train.py", "job", "0.1")
    assert review("--steps", "4:8").startswith("job: exact")


def test_a_fork_is_followed_to_its_parent(author, review):
    author.write({"train.py": LOOP})
    author.run("train.py", "job", "0.1")
    author.run("train.py", "branch", "0.01", "job@4")
    printed = review("--run", "branch")
    assert printed.startswith("branch: exact") and "steps 0 to 4 of run job: exact" in printed


@pytest.mark.parametrize(("score", "verdict"), [("0.5", "exact"), ("0.5 / (1 + IS_REPLAY)", "inconclusive")])
def test_a_job_that_was_evaluated_and_then_extended(author, review, score, verdict):
    train = LOOP.replace("fork=next(iter(fork), None)", "resume=True").replace(
        "list(rows)", "list(rows)[: int(fork[0])]"
    )
    author.write(
        {
            "train.py": train,
            "eval.py": job(f"run.emit(tl.Evaluation(task='test', metric='m', score={score}, step=8))"),
        }
    )
    author.run("train.py", "job", "0.1", "8")
    author.run("eval.py")
    author.run("train.py", "job", "0.1", "12")
    assert review("--workers", "2").startswith(f"job: {verdict}")


def test_a_later_command_reads_what_the_replay_wrote_and_not_what_was_handed_over(author, tmp_path):
    train = job("run.log({'loss': 2}, step=0); Path('ckpt.pt').write_bytes(bytes([0, 5]))")
    score = job(
        "run.log({'score': Path('ckpt.pt').read_bytes()[1] + Path('test.bin').read_bytes()[1]}, step=1)"
    )
    author.write({"train.py": train, "eval.py": score, "test.bin": b"\0\1"})
    author.run("train.py")
    author.run("eval.py")
    data = hand_over(tmp_path / "data", b"\0\1")
    assert audited(author, data=[data]).verdict == "exact"

    shutil.rmtree(author.ledger)
    author.run("train.py")
    author.write({"ckpt.pt": b"\0\x09"})
    author.run("eval.py")
    finding = audited(author, data=[hand_over(data, b"\0\1", b"\0\x09")])
    assert finding.verdict == "inconclusive" and "score = 10" in finding.detail
