"""What the plans in a ledger say that it should hold. A run's own word would let it pick its settings."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from learners.study.runs import planned_runs, selected, selections
from ledger.events.runs import PlannedRun, RunStart
from replay.catalogue import Catalogue, Recorded, events_of
from replay.grafts import transplant_start
from replay.verdicts import Finding


class Expectations:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._chosen = selections(catalogue.ledger)
        self.planned: dict[str, RunStart] = {}
        for digest, plan in catalogue.plans.items():
            self.planned |= planned_runs(plan, digest)

    def objection(self, recorded: Recorded) -> str | None:
        """Why this attempt does not start as its plan says, if it does not."""
        run_id, _, start = recorded.attempt
        if run_id in self.planned:
            planned = self.planned[run_id]
            expected = selected(planned, self._catalogue.plans[str(planned.plan)], self._chosen)
            if expected is None:
                return f"it needs the choice of the search {planned.search_id}, which the ledger lacks"
            expected = msgspec.structs.replace(expected, lane_group=start.lane_group, lanes=start.lanes)
        elif transplant := self._catalogue.transplants.get(recorded.attempt.id):
            if transplant.recipient_id not in self._catalogue.runs:
                return f"its recipient {transplant.recipient_id} is not in the ledger"
            own_id, expected = transplant_start(
                self._catalogue.lineage(transplant.recipient_id).attempt.start, transplant
            )
            if own_id != run_id:
                return "its id is not that of the transplant that it records"
        else:
            return "its plan calls for no such run" if start.plan in self._catalogue.plans else None
        if start == expected:
            return None
        name = next(
            name for name in start.__struct_fields__ if getattr(start, name) != getattr(expected, name)
        )
        return f"{name} is {getattr(start, name)!r}, but the plan says {getattr(expected, name)!r}"

    def omissions(self) -> Iterator[Finding]:
        """Runs that were struck from the plan's list, and events of runs that never began."""
        listed = {run_id: event for run_id, _, event in events_of(self._catalogue.ledger, PlannedRun)}
        for run_id in sorted(listed.keys() | self.planned.keys(), key=str):
            start = self.planned.get(run_id)
            if listed.get(run_id) != (
                start and PlannedRun(*(getattr(start, name) for name in PlannedRun.__struct_fields__))
            ):
                yield Finding(
                    run_id, "mismatch", "the list of planned runs differs from the plan", 0, "planned_run"
                )
        for run_id in sorted(
            (self._catalogue.emitting_runs() & self.planned.keys()) - self._catalogue.runs.keys()
        ):
            yield Finding(run_id, "mismatch", "it has events, but no start", 0, "run_start")

    def unfinished(self) -> list[str]:
        """The planned runs that have not ended, in stages that have begun."""
        runs = self._catalogue.runs
        begun = Counter((start.plan, start.stage) for run_id, start in self.planned.items() if run_id in runs)
        return [
            run_id
            for run_id, start in self.planned.items()
            if start.stage
            and begun[start.plan, start.stage]
            and not any(each.end for each in runs.get(run_id, ()))
        ]
