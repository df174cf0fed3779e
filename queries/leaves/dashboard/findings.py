"""Comparisons, and a study's figures. They can take many seconds, so they have a session of their own.

Each answer carries its own downloads, which therefore hold what the screen shows however the ledger has changed since.
"""

import threading
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from trainledger.ledger.messages.errors import BadInput
from trainledger.queries.engine.database import literal
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.dashboard.chart_request import MAX_RUNS
from trainledger.queries.leaves.dashboard.downloads import csv_of_curves, csv_of_rows
from trainledger.queries.leaves.dashboard.live import Live
from trainledger.queries.leaves.dashboard.wire import plain
from trainledger.queries.presentation.scale import scale_of

ALPHA = 0.05


class Question(msgspec.Struct, frozen=True):
    """The arguments of `compare`. With no `runs`, it is about all of them."""

    metric: str
    by: str
    at: str
    lower: bool | None = None
    budget: float | None = None
    target: float | None = None
    tune: list[str] = []
    select_by: str | None = None
    runs: Annotated[list[str], msgspec.Meta(min_length=1, max_length=MAX_RUNS)] | None = None


class Findings:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._study: dict[str, Any] = {"version": 0}

    @cached_property
    def _live(self) -> Live:
        return Live(self._folder)

    def interrupt(self) -> None:
        if "_live" in vars(self):
            self._live.interrupt()

    def close(self) -> None:
        if "_live" in vars(self):
            self._live.close()

    def comparison(self, asked: Question) -> dict[str, Any]:
        with self._lock:
            self._live.refresh()
            return self._live.ask(lambda: self._compared(asked))

    def study(self) -> dict[str, Any]:
        """Return the conclusion and the figures of the report."""
        with self._lock:
            self._live.refresh()
            if self._study["version"] != self._live.changes.version:
                self._study = self._live.ask(self._analysed)
            return self._study

    def _refuse_broken_seal(self) -> None:
        for reason in self._live.changes.broken_seals.values():
            raise BadInput(f"No verdict is given, since the seal is broken. {reason}.")

    def _analysed(self) -> dict[str, Any]:
        from trainledger.queries.leaves.studies.inference.analysis import SHARED_VIEWS
        from trainledger.queries.leaves.studies.report.page import (
            contents,  # Here, since Matplotlib is slow to load.
        )

        self._refuse_broken_seal()
        with Session(self._live.session.snapshot, keep=SHARED_VIEWS) as session:
            sentences, figures = contents(session, jobs=False)
            shown = [
                vars(each) | {"data": None, "csv": csv_of_rows(each.data or session.rows(each.sql))}
                for each in figures
            ]
        return {"version": self._live.changes.version, "sentences": sentences, "figures": shown}

    def _compared(self, asked: Question) -> dict[str, Any]:
        from trainledger.queries.comparison import compare  # SciPy is slow to load.
        from trainledger.queries.comparison.figure import mean_curve

        self._refuse_broken_seal()
        where = asked.runs and f"run_id in ({', '.join(map(literal, asked.runs))})"
        notices: list[str] = []
        shared = {name: value for name, value in msgspec.structs.asdict(asked).items() if name != "runs"}
        question = compare.Question(**shared, where=where or None, alpha=ALPHA)
        found, cuts = compare.compare_in(self._live.session, question, notices.append)
        lines: list[dict[str, Any]] = []
        for cut in (cut for cut in cuts if cut.used):
            mean, runs = mean_curve(cut, ALPHA), [curve.run.run_id for curve in cut.used]
            lines.append(
                {
                    "label": cut.label,
                    "runs": runs,
                    "xs": mean.xs,
                    "ys": mean.ys,
                    "low": mean.low,
                    "high": mean.high,
                    "seeds": np.full(len(mean.xs), mean.seeds),
                }
            )
        columns = ("xs", "ys", "low", "high", "seeds")
        blocks = [([line["label"]], [line[name] for name in columns]) for line in lines]
        files = {
            "curves": "".join(csv_of_curves([asked.by, asked.at, found.metric, *columns[2:]], blocks)),
            "sides": csv_of_rows(list(map(msgspec.structs.asdict, found.sides))),
            "pairs": csv_of_rows(list(map(msgspec.structs.asdict, found.pairs))),
        }
        extras = {"lines": lines, "notices": notices, "where": where, "csv": files}
        scale = scale_of([line["ys"] for line in lines], False, found.lower)
        return dict(plain(msgspec.to_builtins(found))) | extras | {"scale": scale and scale._asdict()}
