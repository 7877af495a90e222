"""One process of a launched job. It stays in its group until all four of the test's are in theirs."""

import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
seen = {
    "world": dist.get_world_size(),
    "sum": int(total),
    "devices": os.environ["CUDA_VISIBLE_DEVICES"],
    "address": os.environ["MASTER_ADDR"],
    "port": os.environ["MASTER_PORT"],
}
folder, deadline = Path(os.environ["PROBE"]), time.monotonic() + 150
(folder / f"{os.environ['SWEEPFLOW_JOB_ID']}-{dist.get_rank()}.json").write_text(json.dumps(seen))
while len(list(folder.glob("*.json"))) < 4:
    assert time.monotonic() < deadline, "the other job never joined"
    time.sleep(0.1)
dist.barrier()
dist.destroy_process_group()
