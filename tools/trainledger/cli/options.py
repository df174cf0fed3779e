"""Arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from trainledger.cli.declaring import Argument, Option


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


LedgerArgument = Annotated[
    Path, Argument(metavar="LEDGER", help="The folder that holds the runs, or a published zip file.")
]
FormatOption = Annotated[Format, Option("--format", help="The output format.")]
WorkersOption = Annotated[
    int | None, Option(min=1, help="The number of worker processes. Default: one for each core.")
]
DataOption = Annotated[
    list[Path] | None,
    Option("--data", metavar="FILE", help="A data file that is not in the ledger. Repeatable."),
]
LearnerOption = Annotated[
    list[str] | None,
    Option(
        "--learner",
        metavar="MODULE:NAME",
        help="Allow an order study's own method, model or function to run. Read its code first. Repeatable.",
    ),
]
IntoOption = Annotated[
    Path | None,
    Option(metavar="LEDGER", help="Copy the ledger here, and record the result in the copy."),
]
ByOption = Annotated[
    str, Option(metavar="KEY", help="What to group runs by: method, a config key or a tag's key.")
]
AtOption = Annotated[
    str,
    Option(
        metavar="COST",
        help="The cost to hold equal: examples, tokens, flops, updates, seconds, joules or steps.",
    ),
]
LowerOption = Annotated[
    bool | None,
    Option(
        "--lower/--higher",
        help="Whether a lower or a higher value is better. Default: judged from the metric's name.",
    ),
]
BudgetOption = Annotated[
    float | None,
    Option(metavar="N", help="Compare at this cost. Default: the largest cost that every run reached."),
]
WhereOption = Annotated[
    str | None, Option(metavar="SQL", help="Only the runs that meet this condition, such as 'lr < 0.1'.")
]
TuneOption = Annotated[
    list[str] | None,
    Option(
        metavar="KEY",
        help="Compare each method at its best value of this config key, such as lr. Repeatable.",
    ),
]
SelectByOption = Annotated[
    str | None, Option(metavar="NAME", help="The validation metric that picks the best value for --tune.")
]
SelectLowerOption = Annotated[
    bool | None,
    Option(
        "--select-lower/--select-higher", help="Whether a lower or a higher value of --select-by is better."
    ),
]
SigningKeyOption = Annotated[
    Path | None, Option(metavar="FILE", help="Sign it with this OpenSSH Ed25519 private key.")
]
PublicKeyOption = Annotated[
    str | None,
    Option(
        metavar="PUBLIC",
        help="Also check the author's signature, with their public key (a file or its text).",
    ),
]
InputsOption = Annotated[
    list[Path] | None,
    Option(
        metavar="PATH",
        help="A data file that the runs read, or a folder of them. Files are matched by content. Repeatable.",
    ),
]
RunCodeOption = Annotated[
    bool, Option("--run-code", help="Allow the author's recorded code to run, in a sandbox.")
]
NoSandboxOption = Annotated[
    bool,
    Option(
        "--no-sandbox",
        help="Run that code with all your permissions. Use this only if the sandbox cannot start.",
    ),
]
MaxMemoryOption = Annotated[
    float | None,
    Option(metavar="GIB", help="The memory limit for each replay. Default: half of the machine's memory."),
]
MaxDiskOption = Annotated[
    float | None, Option(metavar="GIB", help="The disk limit for each replay. Default: 20.")
]

CommandArgument = Annotated[
    list[str] | None,
    Argument(metavar="[-- COMMAND]", help="The command that runs your own copy of the job's script."),
]
