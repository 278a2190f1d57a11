"""A short run of bench.faults, which meets every kind of fault at least once."""

import pytest

from bench.faults import BATCH, FAULTS, run_trial


@pytest.mark.timeout(300)
def test_no_fault_loses_a_result_or_runs_a_task_twice(tmp_path):
    counts, faults = run_trial(tmp_path, BATCH * (len(FAULTS) - 1) + 1, seed=7)
    assert set(faults) == set(FAULTS) and counts["done"] >= 40
    assert [counts[name] for name in ("lost", "run twice", "told twice", "rejected requests")] == [
        0
    ] * 4
