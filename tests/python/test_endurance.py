"""Memory stays flat over 100,000 training steps, or TENON_TEST_STEPS."""

import gc
import math
import os
import sys
from pathlib import Path

import pytest

import tenon as tn
import tenon.nn.functional as F
from tenon import nn

CYCLE, SIZES = 1000, 20


def usage():
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return tn.memory_stats(), sys.getallocatedblocks(), pages * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_training_with_changing_batch_sizes(compiled):
    tn.manual_seed(0)
    net = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3))
    optimizer = tn.optim.AdamW(net.parameters(), lr=1e-2)
    schedule = tn.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, CYCLE)

    def learn(x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(net(x), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    step = tn.compile(learn) if compiled else learn

    def run_cycle():
        """Four sizes take turns, and give way to others, so that plans are made and dropped."""
        total = 0.0
        for i in range(CYCLE):
            x = tn.randn((4 + (i * SIZES // CYCLE + i % 4) % SIZES, 6))
            total += step(x, tn.argmax(x[:, :3], axis=1)).item()
            schedule.step()
        return total / CYCLE

    run_cycle()
    loss = run_cycle()
    library, objects, resident = usage()
    for _ in range(2, int(os.environ.get("TENON_TEST_STEPS", 100_000)) // CYCLE):
        loss = run_cycle()
    late_library, late_objects, late_resident = usage()
    assert loss < math.log(3) / 2
    assert late_library["live_bytes"] == library["live_bytes"]
    assert late_library["cached_bytes"] == library["cached_bytes"]
    assert late_objects < objects + 200
    assert late_resident < resident + 2**20
