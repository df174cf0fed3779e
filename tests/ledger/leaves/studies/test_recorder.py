"""The recorder numbers each run's events, and turns what learners emit into columns."""

import numpy as np
import pytest

import trainledger as tl
from trainledger.ledger.leaves.studies.recorder import Recorder


def recording():
    batches = []
    recorder = Recorder(lambda new, blobs: batches.extend(batch for _, batch in new))

    def found(*names):
        recorder.flush()
        rows = (row for batch in batches for row in batch.to_pylist())
        return sorted((row["run_id"], row["seq"], *map(row.get, names)) for row in rows)

    return recorder, recorder.add_runs(["a", "b"], [7, 8]), found


def test_each_run_is_numbered_without_gaps_however_its_rows_are_grouped():
    recorder, both, found = recording()
    for step, rows in enumerate([both, both, both[1:], both]):
        recorder.emit(tl.Update, rows, {"step": step})
    recorder.flush()
    later = recorder.add_runs(["c"], [9])
    recorder.emit(tl.Forward, both, {"step": 4, "examples": 1})
    recorder.skip_to(both[:1], 20)
    recorder.emit(tl.Update, both, {"step": 5})
    recorder.emit(tl.Update, later, {"step": 6})
    assert found("step") == [
        *[("a", seq, step) for seq, step in zip([0, 1, 2, 3, 20], [0, 1, 3, 4, 5], strict=True)],
        *[("b", step, step) for step in range(6)],
        ("c", 0, 6),
    ]


def test_a_field_may_be_shared_or_by_lane_in_any_type_that_loses_nothing():
    recorder, both, found = recording()
    recorder.emit(tl.Update, both, {"step": 2.0, "skipped": np.True_})
    by_lane = {"step": np.array([3, 4], np.int32), "skipped": np.array([False, True])}
    recorder.emit(tl.Update, both, by_lane | {"loss": np.array([0.5, 1.5], np.float32)})
    assert found("step", "loss", "skipped") == [
        ("a", 0, 2, None, True),
        ("a", 1, 3, 0.5, False),
        ("b", 0, 2, None, True),
        ("b", 1, 4, 1.5, True),
    ]


@pytest.mark.parametrize(
    "fields", [{"step": np.array([1.5, 2])}, {"skipped": "no"}, {"task": 3}, {"loss": "low"}]
)
def test_a_wrong_value_is_named(fields):
    recorder, both, _ = recording()
    recorder.emit(tl.Update, both, fields)
    with pytest.raises(tl.BadInput, match=f"Update.{next(iter(fields))}: "):
        recorder.flush()
