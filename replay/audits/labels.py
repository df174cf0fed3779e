"""Holding what a job says of itself, in its labels and its config, against what its script says."""

import json
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase

from trainledger.ledger.events.runs import RULES
from trainledger.ledger.jobs.config import masks_to, without_addresses
from trainledger.replay.findings import Finding, brief
from trainledger.replay.records.catalogue import Recorded
from trainledger.replay.records.history import History

MAX_CONFIG_DEPTH = 32

# A result is attributed by the first, so a false one is a false result. The second often hold a date or a host.
_CLAIMS = "role", "method", "cuts", "order", "seed", "plan", "parent_id", "search_id", "lanes"
_NAMES = "name", "study", "family", "stage", "world_size"
_STAND_IN = "stand-in GPU"  # What a replay's script is told that its device is called.
# Config keys that say where a trainer writes, or where it resumed from.
_PLACES = re.compile(r"(^|\.)((output|logging|log|save|default_root)_dir|run_name|resume_from_checkpoint)$")


class Labels:
    """`attempts` are those that the command stands for. Config keys in `varying` differ between our own replays."""

    def __init__(
        self,
        recorded: History,
        attempts: Sequence[Recorded],
        replayed: History,
        ignore: Sequence[str],
        varying: Collection[str] = (),
    ) -> None:
        self._recorded, self._attempts, self._replayed = recorded, attempts, replayed
        self._ignore, self._varying = ignore, varying
        self.not_confirmed: list[str] = []
        self.changes = {each.attempt.id: self._changes(each) for each in attempts}
        """For each attempt, a clause for each setting in which it differs from the command."""

    def objection(self, own: Recorded) -> Finding | None:
        """What stands in the way of a pass when all events agree. The replay began within the attempt `own`."""
        run_id = self._recorded.run_id
        for label in (*_CLAIMS, *_NAMES):
            ours, theirs = _values(self._attempts, label), _values(self._replayed.attempts, label)
            if ours != theirs:
                found, expected = (
                    brief(min(each, default=None)) for each in (ours - theirs, theirs - ours or theirs)
                )
                # Earlier rules filled in fewer labels.
                if label in _CLAIMS and (ours or self._recorded.rules == RULES):
                    detail = f"Its {label} is {found}, but the command's is {expected}."
                    return Finding(
                        run_id, "inconclusive" if ours & theirs else "mismatch", detail, 0, "run_start"
                    )
                self.not_confirmed.append(f"its {label} {found} (the command's is {expected})")
        if run_id != self._replayed.run_id and not re.fullmatch("[0-9a-f]{16}", self._replayed.run_id):
            self.not_confirmed.append(f"its id (the command's is {brief(self._replayed.run_id)})")
        ends = [side.shares[-1].recorded.end for side in (self._recorded, self._replayed)]
        reasons = [end and end.reason for end in ends]
        if reasons[0] != reasons[1] and self._recorded.span.last is None:
            self.not_confirmed.append(f"the reason for its end, {brief(reasons[0])}")
        for shown in self._binding_attempts(own):
            for key, change in self.changes[shown.attempt.id].items():
                hint = f"If that changes nothing but a path or a date, pass --ignore {shlex.quote(key)}"
                detail = f"Its events agree, but {change}. {hint}"
                return Finding(run_id, "inconclusive", detail, 0, "run_start")
        self.not_confirmed += (
            f"{key} in the config of one attempt" for each in self.changes.values() for key in each
        )
        return None

    def _binding_attempts(self, own: Recorded) -> list[Recorded]:
        """Return the attempts whose configs must be the command's: the first, and the last restart from step 0.

        Readers are shown those two, and any other may differ only in a flag to resume. If the replay began in a
        later attempt that has the command's config, that attempt stands for the one that it went on from.
        """
        given = [each for each in self._attempts if self._recorded.config_of(each) is not None] or [own]
        restarts = [
            each for each in given[1:] if each.attempt.start.resume_from == 0 == each.attempt.start.rank
        ]
        *earlier, last = given[0], *restarts[-1:]
        stands_in = own in given[given.index(last) :] and not self.changes[own.attempt.id]
        return [own if stands_in else last, *earlier]

    def _changes(self, recorded: Recorded) -> dict[str, str]:
        changes = {}
        for label in ("method", "order", "seed"):
            theirs = _values(self._replayed.attempts, label)
            if theirs and (ours := _values([recorded], label) - theirs):
                changes[label] = (
                    f"its {label} is {brief(min(ours))} and the command's is {brief(min(theirs))}"
                )
        text = self._recorded.config_of(recorded)
        config, expected_configs = flat_config(text), configs_of(self._replayed)
        is_absent = text is None and any(map(self._recorded.config_of, self._recorded.attempts))
        if is_absent or config in expected_configs:
            return changes
        for key in sorted(config.keys() | expected_configs[0].keys()):
            found, expected = config.get(key, "absent"), expected_configs[0].get(key, "absent")
            if found == expected:
                continue
            if key in self._varying or _STAND_IN in expected:
                self.not_confirmed.append(f"{key} = {found[:200]} in its config")
            # Releases differ in what they mask as a secret.
            elif self._is_left_out(key) or masks_to(key, found, expected):
                self.not_confirmed.append(
                    f"{key} = {found[:200]} in its config (the command's is {expected[:200]})"
                )
            else:
                changes[key] = f"its config has {key} = {found[:200]} against the command's {expected[:200]}"
        return changes

    def _is_left_out(self, key: str) -> bool:
        """A pattern may match a nested key, as `arguments.output_dir` does, or any table that holds it."""
        tables = [key[: dot.start()] for dot in re.finditer(r"\.", key)]
        return bool(_PLACES.search(words_of(key))) or any(
            is_ignored(each, self._ignore) for each in (key, *tables)
        )


def words_of(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def is_ignored(name: str, ignore: Sequence[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in ignore)


def configs_of(history: History) -> list[dict[str, str]]:
    texts = dict.fromkeys(history.config_of(share.recorded) for share in history.shares)
    return [flat_config(text) for text in texts if text is not None] or [{}]


def varying_keys(one: History, other: History) -> set[str]:
    """Return the config keys on which two replays of one command disagree."""
    return {key for key, _ in configs_of(one)[0].items() ^ configs_of(other)[0].items()}


def flat_config(text: str | None) -> dict[str, str]:
    try:
        document = json.loads(without_addresses(text or "{}"), object_pairs_hook=tuple)
        leaves = list(_leaves(document, "" if isinstance(document, tuple) else "config", 0))
    except (ValueError, RecursionError):
        leaves = [("config", str(text))]
    config: dict[str, str] = {}
    for key, value in leaves:  # A key that is stated twice keeps both values, since readers differ on it.
        config[key] = f"{config[key]} and {value}" if key in config else value
    return config


def _values(attempts: Sequence[Recorded], label: str) -> set[str]:
    return {getattr(each.attempt.start, label) for each in attempts} - {None, ()}


def _leaves(value: object, key: str, depth: int) -> Iterator[tuple[str, str]]:
    """Flatten a JSON value, in which each object comes as a tuple of its pairs."""
    if isinstance(value, tuple) and depth < MAX_CONFIG_DEPTH and (value or not key):
        for name, item in value:
            yield from _leaves(item, f"{key}.{name}" if key else name, depth + 1)
    else:
        yield key, json.dumps(value, ensure_ascii=False)
