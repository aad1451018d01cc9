"""Starts the programs of ranks/ under mpirun, each with a time limit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tenon as tn

PROGRAMS = Path(__file__).parent / "ranks"
SECONDS = 120
# Open MPI's settings, which MPICH does not need. The last four only save time.
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "0",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}


def run(ranks, program, *arguments):
    """With 0 ranks there is no launcher."""
    if ranks and not (tn.distributed.is_available() and shutil.which("mpirun")):
        pytest.skip("needs a build with MPI, and mpirun")
    launcher = ["mpirun", "-n", ranks] if ranks else []
    command = [*launcher, sys.executable, PROGRAMS / program, *arguments]
    environment = {**os.environ, **SETTINGS, "MPIEXEC_TIMEOUT": str(SECONDS)}
    return subprocess.run(
        list(map(str, command)),
        env=environment,
        capture_output=True,
        text=True,
        timeout=SECONDS + 10,
    )


# On OpenCL one world is enough to show the way through the host.
OTHER_WORLDS = [
    pytest.param(*world, marks=pytest.mark.only_on("cpu", "cuda"))
    for world in [(0, "none"), (1, "messages"), (2, "messages"), (3, "memory"), (3, "messages")]
]


@pytest.mark.any_device
@pytest.mark.parametrize(("ranks", "way"), [(2, "memory"), *OTHER_WORLDS])
def test_collectives_and_training_match_one_process(ranks, way, device, tmp_path):
    job = run(ranks, "together.py", device, tmp_path, way)
    assert job.returncode == 0, job.stderr
    world = max(ranks, 1)
    assert [path.read_text() for path in tmp_path.glob("passed.*")] == [str(world)] * world


def losses_of(job):
    lines = [line.split() for line in job.stdout.splitlines()]
    return [float(line[1]) for line in lines if len(line) == 2 and line[0].isdigit()]


def test_a_killed_job_resumes_with_another_number_of_ranks(tmp_path):
    expected = losses_of(run(0, "resume.py", tmp_path / "alone.safetensors"))
    killed = run(3, "resume.py", tmp_path / "job.safetensors", "killed")
    assert killed.returncode != 0
    assert "Killed" in killed.stdout + killed.stderr
    resumed = run(2, "resume.py", tmp_path / "job.safetensors")
    assert resumed.returncode == 0, resumed.stderr
    assert (len(losses_of(killed)), len(expected)) == (5, 12)
    np.testing.assert_allclose(losses_of(killed) + losses_of(resumed), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("fate", "message"),
    [
        ("raises", "ZeroDivisionError"),
        ("returns", "rank 1 is at its exit"),
        ("stuck", "rank 0 has waited 0.2 s"),
    ],
)
def test_a_rank_that_fails_ends_the_job_with_a_message(fate, message, tmp_path):
    job = run(2, "resume.py", tmp_path / "job.safetensors", fate)
    assert job.returncode != 0
    assert message in job.stderr
    assert "time limit" not in job.stdout + job.stderr


def test_a_rank_that_never_joins_ends_the_job_with_a_message():
    job = run(2, "absent.py")
    assert job.returncode != 0
    assert "has waited 0.2 s for the others to join" in job.stderr


def test_mpi_is_not_loaded_without_a_launcher():
    code = "import tenon; tenon.distributed.init(); print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=SECONDS)
    assert "_tenon" in maps
    assert "libmpi" not in maps
