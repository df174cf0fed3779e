"""Auditing a ledger."""

import secrets
import shlex
import warnings
from collections.abc import Iterator, Sequence

import torch
from msgspec.structs import replace

from trainledger.learners.study.workers import WorkerLost
from trainledger.ledger.encoding import keyed
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.progress import Progress
from trainledger.ledger.numerics.profiles import portable_exists
from trainledger.ledger.store.reader import Folder
from trainledger.ledger.store.verify import verify
from trainledger.replay.findings import Finding, NotReplayable, worst
from trainledger.replay.leaves.studies.audits.blocks import BlockRerun, reexecute_block
from trainledger.replay.leaves.studies.audits.dispatch import obstacle, rerun_all
from trainledger.replay.leaves.studies.audits.lane_group import reexecute
from trainledger.replay.leaves.studies.records.inputs import ReplayInputs, profile_for
from trainledger.replay.leaves.studies.records.states import StateDiffers, States
from trainledger.replay.records.catalogue import Catalogue, Recorded


def audit(
    ledger: Folder,
    *,
    runs: Sequence[str] = (),
    sample: int | None = None,
    seed: int | None = None,
    block: int | None = None,
    workers: int | None = None,
    data: Sequence[Folder] = (),
    learners: Sequence[str] = (),
    launcher: Sequence[str] = (),
    progress: Progress = lambda done, total: None,
) -> list[Finding]:
    """Re-execute runs, or one `block` of each, and compare every event and state digest. It only reads.

    `data` are files that the ledger lacks, checked by digest. `learners` are the `package.module:Class`
    names that may be imported. `launcher` is a command, such as an emulator, to start the workers under.
    """
    verify(ledger, blobs=False)
    with ReplayInputs(ledger, data, learners, workers, launcher) as inputs:
        chosen = choose_runs(inputs.catalogue, [runs] if isinstance(runs, str) else runs, sample, seed)
        processor = _processor_under(launcher, inputs, chosen[0]) if launcher else None
        if block is None:
            findings = _audit_runs(inputs, chosen, progress)
        else:
            findings = {run_id: _audit_block(inputs, run_id, block) for run_id in chosen}
    if processor is not None:
        findings |= _with_processor(findings, processor)
    if unfinished := inputs.expectations.unfinished():
        warnings.warn(
            f"{len(unfinished):,} planned runs have not ended, in stages that have begun", stacklevel=2
        )
    for study, stage, number in inputs.expectations.stages_not_begun():
        warnings.warn(
            f"{study} plans a stage {stage!r}, and none of its {number:,} runs is here", stacklevel=2
        )
    if unowned := inputs.catalogue.kinds_outside_runs():
        warnings.warn(
            f"no replay confirms these events, which belong to no run: {', '.join(unowned)}", stacklevel=2
        )
    for run_id in unfinished if not runs and sample is None else ():
        findings.setdefault(run_id, Finding(run_id, "inconclusive", "it was planned, but never began"))
    for omission in () if runs else inputs.expectations.omissions(learners):
        findings[omission.run_id] = omission
    return list(findings.values())


def _processor_under(launcher: Sequence[str], inputs: ReplayInputs, run_id: str) -> str:
    """Asked before any replay, so that a launcher which starts no worker is not blamed on the runs."""
    try:
        return inputs.pool(profile_for(inputs.catalogue.lineage(run_id))).call(_processor, None, None)
    except WorkerLost as error:
        raise BadInput(f"cannot start a worker under {shlex.join(launcher)!r}: {error}") from None


def _with_processor(findings: dict[str, Finding], processor: str) -> dict[str, Finding]:
    where = f"replayed on {processor}"
    return {
        each.run_id: replace(each, detail=f"{each.detail}; {where}" if each.detail else where)
        for each in findings.values()
        if each.verdict != "not_replayable"
    }


def _processor(shared: None, job: None) -> str:
    """From the processor itself. Under an emulator, /proc/cpuinfo still describes the host."""
    return str(torch.cpu.get_capabilities()["cpu_name"])


def choose_runs(
    catalogue: Catalogue, named: Sequence[str], sample: int | None, seed: int | None
) -> list[str]:
    """The runs named, or all; or `sample` of them, drawn from the reviewer's seed or a fresh one."""
    run_ids = sorted({catalogue.find(prefix) for prefix in named} or catalogue.runs)
    if not run_ids:
        raise BadInput(f"{catalogue.ledger.folder}: holds no runs to audit")
    if sample is None:
        return run_ids
    seed = secrets.randbelow(10**9) if seed is None else seed
    if sample < 1 or not 0 <= seed < 2**64:
        raise BadInput(
            f"expected a sample of at least 1 and a seed from 0 to 2^64 - 1, found {sample} and {seed}"
        )
    return sorted(
        run_ids[index] for index in keyed.permutation("audit", seed, "sample", len(run_ids))[:sample]
    )


def _audit_runs(inputs: ReplayInputs, run_ids: list[str], progress: Progress) -> dict[str, Finding]:
    """Every attempt is re-executed, and a run gets the worst of their verdicts."""
    found: dict[str, list[Finding]] = {run_id: [] for run_id in run_ids}
    roots = []
    for run_id in run_ids:
        for root in map(inputs.catalogue.root, inputs.catalogue.runs[run_id]):
            if finding := obstacle(inputs, run_id, root):
                found[run_id].append(finding)
            else:
                roots.append(root)
    done = {run_id for run_id in run_ids if found[run_id]}
    progress(len(done), len(run_ids))
    doubted = set()
    for findings in rerun_all(inputs, roots, reexecute):
        doubted |= {each.run_id for each in findings if each.verdict == "inconclusive"}
        for finding in (each for each in findings if each.run_id in found):
            found[finding.run_id].append(finding)
            done.add(finding.run_id)
        progress(len(done), len(run_ids))
    for finding in _falsely_native(inputs, [root for root in roots if root.attempt.run_id in doubted]):
        if finding.run_id in found:
            found[finding.run_id].append(finding)
    for run_id in run_ids:
        if (
            not any(each.end for each in inputs.catalogue.runs[run_id])
            and worst(found[run_id]).verdict == "exact"
        ):
            found[run_id].append(
                Finding(run_id, "inconclusive", "it is exact as far as it got, but never ended")
            )
    return {run_id: worst(findings) for run_id, findings in found.items()}


def _falsely_native(inputs: ReplayInputs, doubted: list[Recorded]) -> Iterator[Finding]:
    """A portable run could claim `native` only to be replayed with arithmetic that it never had."""
    claimed = [each for each in doubted if profile_for(each) == "native" and portable_exists()]
    for findings in rerun_all(inputs, claimed, reexecute, "portable"):
        yield from (each for each in findings if each.verdict == "mismatch")


def _audit_block(inputs: ReplayInputs, run_id: str, block: int) -> Finding:
    recorded = inputs.catalogue.lineage(run_id)
    if recorded.attempt.start.role in ("search", "pilot", "member"):
        return Finding(
            run_id,
            "not_replayable",
            "a search, a tuning run or a population member can only be audited in full, so leave out --block",
        )
    if finding := obstacle(inputs, run_id, recorded):
        return finding
    try:
        experiment = inputs.experiment(recorded)
        before = States(inputs).at_boundary(recorded, block - 1)
    except StateDiffers as reason:
        return Finding(run_id, "inconclusive", str(reason))
    except NotReplayable as reason:
        return Finding(run_id, "not_replayable", str(reason))
    except BadInput:
        return Finding(run_id, "not_replayable", f"it has no block {block}")
    others = [each.attempt.id for each in inputs.catalogue.runs[run_id] if each is not recorded]
    job = BlockRerun(recorded, before, inputs.catalogue.extents([recorded.attempt]), others)
    return inputs.pool(profile_for(recorded)).call(reexecute_block, experiment, job)
