"""A reviewer's terms for running strangers' code, and the audit of a job under them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from trainledger.ledger.leaves.recipes.checkout import shell_line
from trainledger.ledger.leaves.recipes.stored import Recipe
from trainledger.ledger.store.reader import Folder
from trainledger.replay.audits.jobs import JobAudit, job_history
from trainledger.replay.audits.spans import spans_between
from trainledger.replay.audits.stages import Stage
from trainledger.replay.findings import NotReplayable, one_line
from trainledger.replay.judge.wording import listed
from trainledger.replay.leaves.recipes.attempts import GIVE_A_COMMAND, Recipes
from trainledger.replay.leaves.recipes.inputs import DataIndex, hugging_face_cache
from trainledger.replay.leaves.recipes.limits import Limits
from trainledger.replay.leaves.recipes.packages import install, installed_versions, pins_to_install
from trainledger.replay.leaves.recipes.sandbox import why_no_sandbox
from trainledger.replay.leaves.recipes.script import RecipeScript
from trainledger.replay.leaves.recipes.setups import Places, Setup, setup_of
from trainledger.replay.leaves.recipes.stages import stages_of
from trainledger.replay.leaves.tolerance.audit import TolerantAudit
from trainledger.replay.records.catalogue import Catalogue

Consent = bool | Callable[[str], bool]
"""Whether a job's code may run, or a function that is shown what would run and says so."""


class Reviewer:
    """Made once for any number of jobs, so that `data` is listed and hashed once.

    The scripts' output is added to the file `log`. `deadline_s` is a reading of `time.monotonic`, and may be changed
    between spans. A span that is not done by then is `not_replayable`, with `limits.OUT_OF_TIME` in its detail.
    """

    def __init__(
        self,
        run_code: Consent = False,
        data: Sequence[Folder] = (),
        *,
        sandbox: bool = True,
        limits: Limits | None = None,
        log: Folder | None = None,
        deadline_s: float = math.inf,
    ) -> None:
        self.deadline_s = deadline_s
        self._run_code, self._has_sandbox, self._limits = run_code, sandbox, limits or Limits()
        self._log = None if log is None else Path(log)
        self._indexes = DataIndex(data), DataIndex(hugging_face_cache())

    def job_audit(
        self, catalogue: Catalogue, run: str, ignore: Sequence[str] = (), steps: tuple[int, int] | None = None
    ) -> JobAudit:
        """Find all that a job's replay needs, or that of just these `steps`, without running any of its code.

        `NotReplayable` names what is lacking: a recipe, consent, a sandbox, an input or a wheel.
        """
        history, recipes = job_history(catalogue, run), Recipes(catalogue.ledger)
        stages = stages_of(history, recipes.changed)
        wanted = [each for each in stages if steps is None or spans_between(each, steps)]
        chosen = {stage: recipes.for_stage(stage) for stage in wanted}
        self._ask([recipe for own in chosen.values() for recipe in own])
        setups = {stage: self._setups(stage, own) for stage, own in chosen.items()}
        for stage, own in chosen.items():
            for setup, recipe in zip(setups[stage], own, strict=True):
                pins = pins_to_install(recipe.packages.values(), installed_versions())
                setup.packages = [install(name, version, self.deadline_s) for name, version in pins.items()]
        doubted = {stage: _with_doubts(stage, setups.get(stage, [])) for stage in stages}
        setups = {doubted[stage]: own for stage, own in setups.items()}

        def script(stage: Stage) -> RecipeScript:
            return RecipeScript(
                setups[stage], stage.history, self._limits, self._has_sandbox, self._log, self.deadline_s
            )

        return TolerantAudit(history, list(doubted.values()), script, ignore)

    def _ask(self, recipes: list[Recipe]) -> None:
        if self._run_code and self._has_sandbox and (why := why_no_sandbox()):
            raise NotReplayable(
                f"There is no sandbox to run its code in: {why}. With --no-sandbox it runs with all your "
                "permissions."
            )
        if not (self._run_code(self._described(recipes)) if callable(self._run_code) else self._run_code):
            raise NotReplayable(
                f"A replay runs the author's code. Allow that with --run-code, or {GIVE_A_COMMAND}."
            )

    def _described(self, recipes: list[Recipe]) -> str:
        lines = []
        for recipe in recipes:
            pins = pins_to_install(recipe.packages.values(), installed_versions())
            lines += [
                f"Run {recipe.run_id}, attempt {recipe.attempt.number}: {shell_line(recipe.launch, recipe.variables)}",
                f"  Its code: {listed([each.path for each in recipe.files], 20) or 'none'}",
                f"  Its inputs: {listed([each.path for each in recipe.inputs]) or 'none'}",
                f"  To install: {', '.join(map('=='.join, pins.items())) or 'nothing'}",
            ]
        where = "in a sandbox" if self._has_sandbox else "with all your rights, and no sandbox"
        return "\n".join(
            [*map(one_line, lines), f"This would run {where}. `checkout` writes the code for you to read."]
        )

    def _setups(self, stage: Stage, recipes: list[Recipe]) -> list[Setup]:
        history, places = stage.history, Places(recipes)
        return [
            setup_of(
                history.folder,
                recipe,
                places,
                history.numerics.get(recipe.attempt.attempt),
                self._indexes,
                follows=number > 0,
            )
            for number, recipe in enumerate(recipes)
        ]


def _with_doubts(stage: Stage, setups: list[Setup]) -> Stage:
    """A replay that lacks something which the job had cannot accuse it."""
    doubts = [stage.change, *(doubt for each in setups for doubt in each.doubts)]
    return replace(stage, change="; ".join(dict.fromkeys(filter(None, doubts))) or None)
