"""Commands that bring other programs' files into a ledger."""

from pathlib import Path
from typing import Annotated, Any

import click

from trainledger.cli.declaring import Argument, Option, subcommand
from trainledger.cli.options import Format, FormatOption, LedgerArgument
from trainledger.cli.output import note, print_structs, progress_bar


def _text(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


TimeZoneOption = Annotated[
    str | None,
    _text(
        "ZONE", "The zone of times that have no offset, such as UTC, +02:00 or Europe/Paris. Default: local."
    ),
]
DateOrderOption = Annotated[str | None, _text("ORDER", "mdy, dmy or ymd, if the dates are ambiguous.")]


def _notice(message: str) -> None:
    note(f"notice: {message}")


@subcommand
def scores(
    file: Annotated[
        Path, Argument(metavar="FILE", help="CSV with method, seed, order, after, task and score.")
    ],
    ledger: LedgerArgument,
    study: Annotated[str, _text("NAME", "The name of the study to put the runs in.")] = "imported",
    format: FormatOption = Format.TABLE,
) -> None:
    """Import per-task scores of continual-learning runs, to analyse them as an order study.

    Example: trainledger import scores results.csv runs --study split-cifar
    """
    from trainledger.ledger.leaves.importers.scores import ImportedScores, import_scores

    with progress_bar("Importing"):
        studies = import_scores(file, ledger, study=study, notify=_notice)
    print_structs(ImportedScores, studies, format)


@subcommand
def power(
    file: Annotated[
        Path, Argument(metavar="FILE", help="nvidia-smi's CSV, a PTDaemon log, or time and watts.")
    ],
    ledger: LedgerArgument,
    meter: Annotated[str | None, _text("NAME", "The meter's name. Default: the file's.")] = None,
    grade: Annotated[str | None, _text("NAME", "calibrated, uncalibrated or on_chip.")] = None,
    boundary: Annotated[str | None, _text("TEXT", "What the meter measures, such as 'whole host'.")] = None,
    calibration: Annotated[
        str | None,
        _text(
            "TEXT",
            "The meter's calibration certificate or date. With --boundary, this marks it as calibrated.",
        ),
    ] = None,
    host: Annotated[str | None, _text("NAME", "The host that it measures. Default: every host.")] = None,
    time_zone: TimeZoneOption = None,
    date_order: DateOrderOption = None,
    start: Annotated[str | None, _text("TIME", "The date and time from which elapsed times count.")] = None,
    time_column: Annotated[str | None, _text("NAME", "The column of times.")] = None,
    power_column: Annotated[str | None, _text("NAME", "The column of power.")] = None,
    device_column: Annotated[str | None, _text("NAME", "The column that tells meters apart.")] = None,
    max_gap_s: Annotated[
        float | None,
        Option(
            "--max-gap",
            metavar="SECONDS",
            help="A longer time between readings is a gap. Default: five times the median, and at least 2.",
        ),
    ] = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """Import a power meter's log, to give the energy of the runs that it measured.

    Example: trainledger import power wall.csv runs --boundary "whole host" --calibration "certificate 4711"
    """
    from trainledger.ledger.leaves.importers.power import ImportedMeter, import_power

    with progress_bar("Importing"):
        meters = import_power(
            file,
            ledger,
            meter=meter,
            grade=grade,
            boundary=boundary,
            calibration=calibration,
            host=host,
            time_zone=time_zone,
            date_order=date_order,
            start=start,
            time_column=time_column,
            power_column=power_column,
            device_column=device_column,
            max_gap_s=max_gap_s,
            notify=_notice,
        )
    print_structs(ImportedMeter, meters, format)


@subcommand
def tensorboard(
    file: Annotated[Path, Argument(metavar="FILE", help="An event file, or a log folder.")],
    ledger: LedgerArgument,
    format: FormatOption = Format.TABLE,
) -> None:
    """Import TensorBoard's scalars and hyperparameters, with one run for each folder.

    Example: trainledger import tensorboard lightning_logs runs
    """
    from trainledger.ledger.leaves.importers.tensorboard import ImportedRun, import_tensorboard

    with progress_bar("Importing"):
        runs = import_tensorboard(file, ledger, notify=_notice)
    print_structs(ImportedRun, runs, format)


@subcommand
def metrics(
    file: Annotated[
        Path,
        Argument(
            metavar="FILE", help="A table with a column for each metric, a trainer_state.json, or a folder."
        ),
    ],
    ledger: LedgerArgument,
    name: Annotated[str | None, _text("NAME", "The run's name. Default: the file's or its folder's.")] = None,
    method: Annotated[str | None, _text("NAME", "The run's method, for compare.")] = None,
    seed: Annotated[int | None, Option(min=0, metavar="N", help="The run's seed, for compare.")] = None,
    step_column: Annotated[
        str | None, _text("NAME", "The column of steps. Default: step, epoch, or else the row's number.")
    ] = None,
    run_column: Annotated[
        list[str] | None, _text("NAME", "A column that tells runs apart, such as lr. Repeat it for several.")
    ] = None,
    time_zone: TimeZoneOption = None,
    date_order: DateOrderOption = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """Import Lightning's or Keras's CSV, a Weights & Biases export, or a Transformers trainer_state.json.

    Example: trainledger import metrics lightning_logs/version_0/metrics.csv runs --method adam --seed 0
    """
    from trainledger.ledger.leaves.importers.histories import ImportedHistory
    from trainledger.ledger.leaves.importers.metrics import import_metrics

    with progress_bar("Importing"):
        imported = import_metrics(
            file,
            ledger,
            name=name,
            method=method,
            seed=seed,
            step_column=step_column,
            run_columns=run_column or None,
            time_zone=time_zone,
            date_order=date_order,
            notify=_notice,
        )
    print_structs(ImportedHistory, imported, format)


@subcommand
def mlflow(
    path: Annotated[str, Argument(metavar="PATH", help="An mlruns folder, or an SQLite store.")],
    ledger: LedgerArgument,
    format: FormatOption = Format.TABLE,
) -> None:
    """Import MLflow's runs, with their params, tags, metrics, times and status.

    Example: trainledger import mlflow mlflow.db runs
    """
    from trainledger.ledger.leaves.importers.histories import ImportedHistory
    from trainledger.ledger.leaves.importers.mlflow import import_mlflow

    with progress_bar("Importing"):
        histories = import_mlflow(path, ledger, notify=_notice)
    print_structs(ImportedHistory, histories, format)


import_ = click.Group(
    "import",
    [scores, power, tensorboard, metrics, mlflow],
    help="Import runs or power logs from other tools. What the ledger already holds is not added again.\n\n"
    "Example: trainledger import power gpus.csv runs",
)
