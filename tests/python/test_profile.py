"""The profiler, from Python."""

import json

import pytest

import tenon as tn


def test_a_profile_counts_eager_and_compiled_kernels(tmp_path):
    x = tn.ones((3, 5))
    compiled = tn.compile(lambda x: tn.exp(x) + x)
    with tn.Profile() as profile:
        for _ in range(4):
            compiled(x)
        tn.sin(x)
    tn.sin(x)
    calls = {line.split()[0]: line.split()[2] for line in profile.table().splitlines()[1:-1]}
    assert calls == {"fused": "4", "sin": "1"}
    assert "[3, 5]" in profile.table(by_shape=True)

    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())
    assert [event["name"] for event in events] == [*["fused"] * 4, "sin"]
    assert all(event["ph"] == "X" and event["dur"] >= 0 for event in events)


def test_a_profile_is_read_after_it_ends(tmp_path):
    with pytest.raises(RuntimeError, match="nothing was timed"):
        tn.Profile().table()
    with tn.Profile() as profile, pytest.raises(ValueError, match="running"):
        profile.table()
    profile.save(tmp_path / "empty.json")
    assert json.loads((tmp_path / "empty.json").read_text()) == []
