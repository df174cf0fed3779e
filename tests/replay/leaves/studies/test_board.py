"""The transport board from its study file to its checks, in a small version."""

import shutil
from fractions import Fraction

import pytest
import torch

import trainledger as tl
from tests import studies
from tests.building import rows
from tests.forging import forge, insert_rows, set_value
from trainledger.learners.transport.arms import ARMS
from trainledger.learners.transport.board import cases
from trainledger.learners.transport.causal import Subject, causal_tests
from trainledger.learners.transport.permutations import image
from trainledger.ledger.store.blobs import blob_places
from trainledger.ledger.store.reader import Ledger
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.studies.transport.summary import board_summary

SECRET = 8675309123456789
DOCUMENT = {
    "name": "board",
    "keep_states": True,
    "families": {
        "board": {"generator": "transport", "train_examples": 256, "cases": 1, "confirmation_seed": SECRET}
    },
    "training": {"batch": 32},
    "scoring": {"probes": 0},
    "service": {"predictions": 0},
    "stages": {"fit": {"methods": list(ARMS), "seeds": [0]}},
}


@pytest.fixture(scope="module")
def held(tmp_path_factory):
    return studies.run(tmp_path_factory.mktemp("board"), DOCUMENT, confirm=False)


@pytest.fixture(scope="module")
def ledger(held):
    copy = shutil.copytree(held, held.with_name("confirmed"))
    tl.run_study(held.with_name("study.toml"), copy)
    return copy


def failing(ledger):
    return {each.check: each.detail for each in tl.check(ledger) if each.status == "fail"}


def test_check_and_audit_pass(ledger):
    statuses = {each.check: each.status for each in tl.check(ledger)}
    assert "fail" not in statuses.values()
    assert [statuses[name] for name in ("matched_arms", "board", "confirmation")] == ["pass"] * 3
    assert [each.verdict for each in tl.audit(ledger)] == ["exact"] * 8


def test_the_seed_is_secret_until_the_freeze_and_confirmation_is_scored_once(cli, held, ledger, tmp_path):
    unopened, study = Ledger(held), held.with_name("study.toml")
    assert str(SECRET) not in str([unopened.table(tag).to_pylist() for tag in unopened.tags])
    assert not rows(held, "from board_scores where partition = 'confirmation'")
    assert rows(ledger, "select seed from reveals") == [{"seed": SECRET}]
    assert cli("register", study, tmp_path / "early").status == 0
    for folder, message in ((tmp_path / "early", "8 of 8 runs have not ended"), (ledger, "scored only once")):
        outcome = cli("confirm", study, folder)
        assert outcome.status == 2
        assert message in outcome.err


@pytest.mark.parametrize(
    ("edit", "check", "message"),
    [
        (
            insert_rows("board_score", lambda row: row["partition"] == "confirmation"),
            "confirmation",
            "scored twice",
        ),
        (set_value("freeze", "time_ns", 2**62), "confirmation", "before the freeze"),
        (set_value("freeze", "digest", "0"), "confirmation", "not those that were frozen"),
        (set_value("reveal", "seed", 1), "confirmation", "not the one that the plan committed to"),
        (set_value("board_check", "passed", False, lambda row: row["name"] == "overlap"), "board", "overlap"),
        (
            set_value("board_work", "loss_terms", lambda row: row["attempt"] % 1000),
            "matched_arms",
            "loss terms",
        ),
    ],
)
def test_a_ledger_in_which_a_rule_was_broken_fails_its_check(ledger, tmp_path, edit, check, message):
    assert forge(ledger, tmp_path / "forged", edit)
    found = failing(tmp_path / "forged")
    assert list(found) == [check]
    assert message in found[check]


def test_a_changed_plan_needs_a_new_seed_and_is_not_pooled(ledger, tmp_path, monkeypatch):
    shutil.copytree(ledger, tmp_path / "ledger")
    changed = DOCUMENT | {"stages": {"fit": {"methods": ["commutative"], "seeds": [0]}}}
    with pytest.raises(tl.BadInput, match="has revealed the confirmation_seed"):
        studies.run(tmp_path, changed)
    both = studies.run(tmp_path, changed, confirm=False)
    assert rows(both, "select count(distinct study) as n, max(n_seeds) as seeds from transport_scores") == [
        {"n": 2, "seeds": 1}
    ]
    with pytest.raises(tl.BadInput, match="has revealed the confirmation_seed"):
        tl.confirm_study(tmp_path / "study.toml", both)
    monkeypatch.setattr(
        "trainledger.replay.leaves.studies.interventions.confirmation.refuse_revealed", lambda *_: None
    )
    tl.confirm_study(tmp_path / "study.toml", both)
    assert "revealed before this plan was made" in failing(both)["confirmation"]


def test_an_audit_catches_an_edited_confirmation_score(ledger, tmp_path):
    edit = set_value("board_score", "words_right", 99, lambda row: row["partition"] == "confirmation")
    assert forge(ledger, tmp_path / "forged", edit)
    assert {(each.verdict, each.event) for each in tl.audit(tmp_path / "forged", sample=1)} == {
        ("mismatch", "board_score")
    }


def test_commutative_fails_twins_and_source_visible_alone_fails_erasure(ledger):
    sql = "select arm, test, sum(passes)::int as passes, sum(trials)::int as trials from transport_tests group by all"
    found = {(row["arm"], row["test"]): Fraction(row["passes"], row["trials"]) for row in rows(ledger, sql)}
    assert found["commutative", "separating"] == 0
    assert found["oracle", "equivalent"] == 1
    assert {arm: found[arm, "erasure"] for arm in ARMS} == dict.fromkeys(ARMS, 1) | {"source_visible": 0}
    places = blob_places(Ledger(ledger))
    assert all(row["state_digest"] in places for row in rows(ledger, "select state_digest from causal_tests"))


def test_resources_and_gates_are_counts_of_raw_events(ledger):
    resources = {row["arm"]: row for row in rows(ledger, "from transport_resources")}
    forked, recomputed = resources["forked"], resources["recomputed"]
    assert (forked["examples"], forked["updates"], forked["loss_terms"]) == (256, 8, 4 * 256)
    assert forked["executed_transitions"] < forked["transitions"] == recomputed["transitions"]
    assert forked["source_bytes_kept"] == 0 < resources["source_visible"]["source_bytes_kept"]
    assert None not in list(forked.values())[:15]
    gates = {row["gate"]: row for row in rows(ledger, "from transport_gates")}
    assert (len(gates), {row["standing"] for row in gates.values()}) == (11, {"void"})
    gate = gates["forked on confirmation, per query"]
    assert gate["denominator"] == sum(case.m for case in cases("confirmation", SECRET, 1))
    assert not gate["met"]
    assert gates["hygiene: runs with no fault"]["met"]


class Exact:
    """The permutation itself as the state, worked out one word at a time. With `sticky`, it ignores its state."""

    def __init__(self, sticky=False):
        self.sticky = sticky

    def empty(self, state, m):
        return {"image": torch.arange(12).repeat(len(m), 1)}

    def advance(self, state, carried, words):
        moved = [
            image(tuple(swaps[:length]), 12)
            for swaps, length in zip(words.swaps.tolist(), words.lengths, strict=True)
        ]
        return {
            "image": torch.tensor(moved) if self.sticky else torch.tensor(moved).gather(1, carried["image"])
        }

    def observe(self, state, carried, m):
        return torch.nn.functional.one_hot(carried["image"], 12).float()


@pytest.mark.parametrize("sticky", [False, True])
def test_the_exact_state_passes_all_six_tests_and_a_forgetful_one_does_not(sticky):
    own = [case for case in cases("confirmation", 1, 6) if (case.m, case.length) == (12, 16)]
    passed = {
        test: all(trials) for test, trials, _ in causal_tests(Subject(Exact(sticky), {}, 12, 20, "cpu"), own)
    }
    fooled = ("separating", "donor_following", "shuffled_donor") if sticky else ()
    assert len(passed) == 6
    assert [test for test in passed if not passed[test]] == list(fooled)


def test_the_summary_and_the_report_show_the_board_with_m_12_apart(ledger, tmp_path):
    """With every word right but those of m = 12, pooling would put two partitions under 1."""
    forged = tmp_path / "forged"
    edit = set_value("board_score", "words_right", lambda row: row["words"] * (row["m"] != 12))
    assert forge(ledger, forged, edit)
    (study,) = rows(forged, "select plan from studies")
    shares = {"fit": 1, "development": 1, "confirmation": 1, "parity": 1, "m_12": 0}
    with Session(forged) as session:
        assert board_summary(session, study["plan"]).to_pylist() == [
            {"arm": arm} | shares for arm in sorted(ARMS)
        ]
    tl.report(forged, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(
        f"<h2>{title}" in page for title in ("Transport by length", "The six causal tests", "Reference gates")
    )
    assert "It is no evidence that forking helps." in page
    assert "and of 100.0% of the longer confirmation words" in page
    assert "other than oracle answered 0.0% of words" in page
