"""Checks that each run had the planned labels and command, the registered code, and the same data as its rivals."""

import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from trainledger.ledger.events.recipes import KERNEL_CHOICES
from trainledger.ledger.leaves.recipes.neighbours import OVERWRITTEN
from trainledger.ledger.leaves.recipes.stored import is_in_project
from trainledger.ledger.leaves.studies.scripts import CONFIRM, SCREEN
from trainledger.queries.leaves.studies.scripts.record import (
    Finding,
    PlannedScript,
    Record,
    Row,
    grouped,
    named,
)

_OWN = "run_id in (select unnest($run_ids))"
_COMMANDS = f"""
    select run_id, attempt, launches.command, launches.folder, module_path, environments.command as process_command
    from attempts
    left join launches using (run_id, attempt)
    left join environments using (run_id, attempt)
    where rank = 0 and {_OWN}
        and (launches.attempt is not null or status = 'completed' or attempt in (select attempt from metric_points))
    order by number
"""
_CODE = f"""
    select path, coalesce(digest, masked_digest) as digest, list(distinct run_id order by run_id) as run_ids
    from source_events
    where (holds in ('code', 'config') or stored) and note is distinct from 'hashing' and {_OWN}
    group by all
    order by all
"""
# Files that every completed run read alike cannot tell the sides apart, and there may be very many.
_INPUTS = f"""
    select
        path, digest, certain, bool_or(coalesce(resume_from, 0) = 0) as read_afresh,
        list(distinct run_id order by run_id) as run_ids
    from sources
    join attempts using (run_id, attempt)
    where holds = 'data' and note is distinct from 'hashing' and {_OWN}
    group by path, digest, certain
    having not list_has_all(run_ids, $completed)
    order by path, digest
"""
_GAPS = f"select distinct run_id, reason from recipe_gaps where {_OWN} order by all"
# An absolute path differs between machines, and what was read there is compared by its digest.
_VARIABLES = (
    f"select distinct run_id, name, value from variables where {_OWN} and value[1] != '/' order by all"
)
_PACKAGES = f"""
    select name, list(distinct version order by version) as versions from packages where {_OWN}
    group by name having len(versions) > 1 order by name
"""
_OTHER_DATA = "the methods may have had different data"
_OTHER_CODE = "the methods may have had different code"
_OF_THE_MACHINE = re.compile(r"CUDA_VISIBLE_DEVICES|\w+_NUM_THREADS|HOST(NAME)?|(SLURM|PBS|LSB|DASK)_\w+")


def other_commands(record: Record) -> Iterator[Finding]:
    """An audit replays the recorded command, so it is here that the command is held to the plan."""
    commands = grouped(record.rows(_COMMANDS), "run_id")
    folders = Counter(row["folder"] for rows in commands.values() for row in rows if row["folder"])
    if commands and _script_and_arguments(record.study.command) is None:
        sentence = (
            f"the command goes through {record.study.command[0]}, so the arguments that each run's Python "
            "got cannot be checked against the plan"
        )
        yield Finding(
            "commands", False, sentence, caveat="nothing shows that the runs used their planned settings"
        )
    if (
        len({tuple(row["module_path"] or ()) for rows in commands.values() for row in rows if row["command"]})
        > 1
    ):
        yield Finding("commands", False, "the runs imported from different folders", caveat=_OTHER_CODE)
    variables = {
        name: {row["run_id"]: row["value"] for row in rows}
        for name, rows in grouped(record.rows(_VARIABLES), "name").items()
    }
    for run in record.runs:
        faults = [
            *(_other_labels(record, run, row) for row in record.attempts.get(run.run_id, [])),
            *(_other_variable(run, name, values.get(run.run_id)) for name, values in variables.items()),
            *(_other_command(record, run, row, folders) for row in commands.get(run.run_id, [])),
        ]
        if fault := next(filter(None, faults), None):
            yield Finding("commands", True, f"{named(run)} {fault}", run.run_id)


def _other_labels(record: Record, run: PlannedScript, attempt: Row) -> str | None:
    planned = {
        "role": "job",
        "plan": record.digest,
        "stage": run.stage,
        "method": run.method,
        "seed": run.seed,
    }
    for label, value in (planned | {"parent_id": None, "search_id": None}).items():
        if attempt[label] != value:
            return f"records its {label} as {attempt[label]}, where the plan has {value}"
    return None


def _other_command(record: Record, run: PlannedScript, row: Row, folders: Counter[str]) -> str | None:
    recorded = row["command"] or row["process_command"]
    if not row["command"] and record.plan.code is not None:
        return (
            "did not record its command and code, as with record_code=False, so they cannot be checked "
            "against the plan"
        )
    if row["folder"] and row["folder"] != (usual := folders.most_common(1)[0][0]):
        return f"ran in the folder {row['folder']}, where the others ran in {usual}"
    if not (recorded and run.command and (planned := _script_and_arguments(run.command))):
        return None
    script, arguments = planned
    for words in filter(None, (row["command"], row["process_command"])):
        found_script, found = _run_by_python(words)
        if found != arguments or not _is_same_script(script, found_script):
            return f"ran `{shlex.join(map(str, words))[:300]}`, where the plan has `{shlex.join(run.command)[:300]}`"
    return None


def _other_variable(run: PlannedScript, name: str, value: str | None) -> str | None:
    planned = [word for word in _before_script(run.command or ()) if word.startswith(f"{name}=")]
    if not planned or planned[-1] == f"{name}={value}" or (value is None and run.state != "completed"):
        return None
    found = "unset" if value is None else f"as {value[:200]}"
    return f"ran with {name[:200]} {found}, where the plan has {planned[-1][:200]}"


def _before_script(command: Sequence[str]) -> Sequence[str]:
    """Return the words that may set variables, as after `env`."""
    found = _script_and_arguments(command)
    return command[: len(command) - len(found[1])] if found else command


def _script_and_arguments(command: Sequence[str]) -> tuple[str, list[str]] | None:
    """Return the script or module in a command, after whatever launches it, and its arguments."""
    for at, word in enumerate(command):
        if word.endswith(".py") and "=" not in word:
            return word, list(command[at + 1 :])
        is_module = word in ("-m", "--module") and command[at + 1 : at + 2]
        if is_module and not command[at + 1].startswith(("torch.distributed.", "accelerate.")):
            return f"-m {command[at + 1]}", list(command[at + 2 :])
    return None


def _run_by_python(words: Sequence[str]) -> tuple[str, list[str]]:
    """Return the same for a command that begins with Python itself."""
    at = 1
    while at < len(words) and str(words[at]).startswith("-") and not re.match(r"-[A-Za-z]*[cm]", words[at]):
        at += 2 if words[at] in ("-W", "-X") else 1
    length = 2 if words[at : at + 1] == ["-m"] else 1
    return " ".join(map(str, words[at : at + length])), list(words[at + length :])


def _is_same_script(planned: str, found: str) -> bool:
    """A recipe spells an absolute path relative to its folder. The file's digest is checked apart."""
    if os.path.isabs(planned):  # noqa: PTH117
        return planned.rpartition("/")[2] == found.rpartition("/")[2]
    return os.path.normpath(planned) == os.path.normpath(found)


def files_used(record: Record) -> set[str]:
    """Return the location of each file of code and each config that some run has read."""
    return {row["path"] for row in record.rows(_CODE)}


def other_code(record: Record) -> Iterator[Finding]:
    runs, code = {run.run_id: run for run in record.runs}, record.plan.code
    begun = {run.method for run in record.runs if run.state == "completed"}
    if code is None:
        sentence = "the plan did not fix the code, since recording code was turned off"
        yield Finding("code", False, sentence, caveat="its plan did not fix the code")
    for path, versions in grouped(record.rows(_CODE), "path").items():
        if code is None or not is_in_project(str(path)):
            if len(versions) > 1:
                first, second = (runs[each["run_ids"][0]] for each in versions[:2])
                sentence = f"{path} changed during the study: {named(first)} and {named(second)} differ in it"
                yield Finding("code", True, sentence, second.run_id)
            elif len(methods := {runs[each].method for each in versions[0]["run_ids"]}) < len(begun):
                sentence = f"only {' and '.join(sorted(methods))} used {path}, which the plan did not fix"
                yield Finding("code", False, sentence, caveat=_OTHER_CODE)
            continue
        for version in (each for each in versions if path not in code or each["digest"] != code[path]):
            how = "differs from the registered code" if path in code else "is not among the registered code"
            for run_id in version["run_ids"]:
                yield Finding("code", True, f"{named(runs[run_id])} used a {path} that {how}", run_id)
    for row in record.rows(_PACKAGES):
        versions_used = " and ".join(map(str, row["versions"]))
        sentence = f"the runs used the versions {versions_used} of {row['name']}"
        yield Finding("code", False, sentence, caveat=_OTHER_CODE)


def other_inputs(record: Record) -> Iterator[Finding]:
    """Runs with one seed must have read the same data, since a seed may choose its data and a method may not.

    A run that failed may not have come to a file, so it answers only for those that it did read.
    """
    ended = {run.run_id: run for run in record.runs if run.state in ("completed", "failed")}
    completed = {run.run_id: run for run in record.runs if run.state == "completed"}
    if not completed:
        return
    is_fault, rows = "inputs" not in record.claim.unequal, record.rows(_INPUTS, completed=list(completed))
    rivals = defaultdict(list)
    for run in ended.values():
        rivals[run.seed].append(run)
    for path, versions in grouped(rows, "path").items():
        reads = {run_id: row for row in versions for run_id in row["run_ids"] if run_id in ended}
        answering = (
            [run for run in same_seed if run.run_id in completed or run.run_id in reads]
            for same_seed in rivals.values()
        )
        found = [each for same_seed in answering for each in _other_content(same_seed, reads, ended)]
        if found:
            counts, ours, theirs = max(found, key=lambda each: each[0])
            how = "read other content from it" if theirs.run_id in reads else "did not"
            sentence = (
                f"the methods had different input data: {named(ours)} read {path}, and {named(theirs)} {how}"
            )
            yield Finding("inputs", is_fault and counts, sentence, ours.run_id, _OTHER_DATA)
    yield from _other_variables(record, ended, is_fault)


def _other_content(
    same_seed: list[PlannedScript], reads: dict[str, Row], runs: dict[str, PlannedScript]
) -> Iterator[tuple[bool, PlannedScript, PlannedScript]]:
    """Yield two runs that differ in a file, after whether that is sure to be a difference in their data.

    It is not if the file may be the run's own work, or if the other's method reads it too, as a cache that it made.
    """
    if pair := _unlike(
        same_seed, {run.run_id: reads[run.run_id]["digest"] for run in same_seed if run.run_id in reads}
    ):
        ours, theirs = pair
        own = [reads[run.run_id] for run in pair if run.run_id in reads]
        is_input = any(row["certain"] and row["read_afresh"] for row in own)
        if theirs.run_id in reads:
            yield is_input, ours, theirs
        elif all(runs[run_id].method != theirs.method for run_id in own[0]["run_ids"] if run_id in runs):
            yield is_input and ours.stage == CONFIRM, ours, theirs


def _unlike(runs: list[PlannedScript], values: dict[str, str]) -> tuple[PlannedScript, PlannedScript] | None:
    """Return a run that has a value, and one of another method that has another or none."""
    kinds = {(run.method, run.run_id in values, values.get(run.run_id)): run for run in runs}
    pairs = (
        (ours, theirs)
        for (method, *value), ours in kinds.items()
        for (other_method, *other_value), theirs in kinds.items()
        if value[0] and method != other_method and value != other_value
    )
    return next(pairs, None)


def _other_variables(record: Record, ended: dict[str, PlannedScript], is_fault: bool) -> Iterator[Finding]:
    """A replay is given the variables that the code names, so they could carry a setting past the plan."""
    in_command = {word.partition("=")[0] for word in _before_script(record.study.command) if "=" in word}
    for name, rows in grouped(record.rows(_VARIABLES), "name").items():
        values = {row["run_id"]: row["value"] for row in rows}
        if name in in_command | KERNEL_CHOICES or _OF_THE_MACHINE.fullmatch(str(name)):
            continue
        answering = [run for run in ended.values() if run.state == "completed" or run.run_id in values]
        for stage in (CONFIRM, SCREEN):
            if pair := _unlike([run for run in answering if run.stage == stage], values):
                ours, theirs = pair
                sentence = (
                    f"the code reads the variable {name}, which was {values[ours.run_id]} for {named(ours)} and "
                    f"{values.get(theirs.run_id, 'unset')} for {named(theirs)}"
                )
                yield Finding("inputs", is_fault, sentence, ours.run_id, _OTHER_DATA)
                break


def shared_files(record: Record) -> Iterator[Finding]:
    """Runs that work side by side and load a checkpoint of one name may each get the other's."""
    runs = {run.run_id: run for run in record.runs}
    for row in record.rows(_GAPS):
        run, reason = runs[row["run_id"]], str(row["reason"])[:500]
        if reason.endswith(OVERWRITTEN):
            sentence = (
                f"{named(run)} {reason.removeprefix('it ')}. Put {{run_id}} in that path, or use one worker"
            )
            yield Finding("shared_files", True, sentence, run.run_id)
        else:
            yield Finding(
                "inputs",
                False,
                f"the record of the code and data of {named(run)} may be incomplete: {reason}",
                run.run_id,
            )
