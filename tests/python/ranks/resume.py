"""resume.py CHECKPOINT [FATE]: trains for 12 steps, saving after each, and prints the losses.

It goes on from CHECKPOINT if that exists. The last rank meets its FATE before the sixth step.
"""

import os
import signal
import sys
import time
from pathlib import Path

import tenon as tn
import tenon.nn.functional as F
from tenon import distributed as dist
from tenon import nn

FATES = {
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "raises": lambda: 1 / 0,
    "returns": lambda: sys.exit(0),
    "stuck": lambda: time.sleep(600),
}

path, fate = Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else None
tn.manual_seed(0)
data = tn.randn(30, 8), tn.randint(0, 3, (30,))
loader = tn.data.DataLoader(data, 8, shuffle=True, generator=tn.Generator(1), sharded=True)
net = dist.DistributedDataParallel(nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3)))
optimizer = dist.shard_optimizer(tn.optim.AdamW(net.parameters(), lr=0.05))
parts, done = {"model": net.module, "optimizer": optimizer, "loader": loader}, 0
if path.exists():
    saved = tn.load(path)
    done = int(saved["done"])
    for name, part in parts.items():
        part.load_state_dict(saved[name])


@tn.compile
def step(x, y):
    optimizer.zero_grad()
    loss = F.cross_entropy(net(x), y)
    loss.backward()
    optimizer.step()
    return net.average(loss)


while loader.epoch < 3:
    for x, y in loader:
        if fate and done == 5:
            dist.barrier()  # the checkpoint is whole
            if fate == "stuck":
                dist.init(timeout=0.2)
            if dist.rank() == dist.world_size() - 1:
                FATES[fate]()
        loss, done = step(x, y).item(), done + 1
        state = {name: part.state_dict() for name, part in parts.items()}
        if dist.rank() == 0:
            tn.save(path, {**state, "done": tn.asarray(done)})
            print(done, loss, flush=True)
