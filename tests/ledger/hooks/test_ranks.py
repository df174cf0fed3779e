import os
import subprocess
import sys

import trainledger as tl

RANK = """
import sys, torch, torch.distributed as distributed, trainledger as tl
from torch.utils.data import DataLoader, DistributedSampler
folder, rank = sys.argv[1], int(sys.argv[2])
distributed.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=2)
torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
with tl.start_run(f"{folder}/runs", run_id="both") as run:
    handle = tl.watch(run, model, optimizer)
    for ids in DataLoader(range(21), 4, sampler=DistributedSampler(range(21))):
        handle.example_ids(ids)
        optimizer.zero_grad()
        model(ids.float()[:, None]).square().mean().backward()
        optimizer.step()
if rank == 0:
    tl.start_run(f"{folder}/runs", run_id="lonely").close()
distributed.destroy_process_group()
"""


def test_two_data_parallel_ranks_share_a_run(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, tmp_path, rank], env=environment) for rank in "01"]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    sql = tl.connect(tmp_path / "runs").sql
    assert sql("select n_data, n_backward, n_updates from budget where run_id = 'both'").fetchall() == [
        (22, 22, 3)
    ]
    assert sql("select presented_examples, distinct_examples from distinct_examples").fetchall() == [(22, 21)]
    assert sql("select run_id, missing_ranks from runs order by 1").fetchall() == [("both", 0), ("lonely", 1)]
    agreement = (
        "select step, count(*), count(distinct digest) from checkpoints where part = 'weight' group by 1"
    )
    assert sorted(sql(agreement).fetchall()) == [(0, 2, 1), (3, 2, 1)]
