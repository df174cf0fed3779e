"""Arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from trainledger.cli.declaring import Argument, Option


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


LedgerArgument = Annotated[Path, Argument(metavar="LEDGER", help="The ledger's folder, or a published file.")]
FormatOption = Annotated[Format, Option("--format", help="How to print rows.")]
WorkersOption = Annotated[int | None, Option(min=1, help="Worker processes. Default: one for each core.")]
DataOption = Annotated[
    list[Path] | None,
    Option("--data", metavar="FILE", help="A data file that is not in the ledger. Repeatable."),
]
LearnerOption = Annotated[
    list[str] | None,
    Option(
        "--learner",
        metavar="MODULE:NAME",
        help="A method, model or function that you trust to run. Repeatable.",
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
    str, Option(metavar="COST", help="examples, tokens, flops, updates, seconds, joules or steps.")
]
LowerOption = Annotated[
    bool | None,
    Option("--lower/--higher", help="Which is better. Default: as the metric's name tells."),
]
BudgetOption = Annotated[
    float | None, Option(metavar="N", help="Compare at this cost. Default: the most that all reached.")
]
WhereOption = Annotated[str | None, Option(metavar="SQL", help="Only these runs, as for list.")]
TuneOption = Annotated[
    list[str] | None,
    Option(metavar="KEY", help="Take each method at its best value of this. Repeatable."),
]
SelectByOption = Annotated[
    str | None, Option(metavar="NAME", help="The metric that says which value is best.")
]
SelectLowerOption = Annotated[
    bool | None, Option("--select-lower/--select-higher", help="Which is better, for that metric.")
]
SigningKeyOption = Annotated[
    Path | None, Option(metavar="FILE", help="Sign it with this OpenSSH Ed25519 private key.")
]
PublicKeyOption = Annotated[
    str | None,
    Option(metavar="PUBLIC", help="Also check that this key, a file or its text, signed the seal."),
]
InputsOption = Annotated[
    list[Path] | None,
    Option(
        metavar="PATH", help="A file or folder with data that the ledger lacks, found by digest. Repeatable."
    ),
]
RunCodeOption = Annotated[
    bool, Option("--run-code", help="Replay jobs from the code that they recorded, in a sandbox.")
]
NoSandboxOption = Annotated[
    bool,
    Option("--no-sandbox", help="Run that code with all your rights, where no sandbox can be had."),
]
MaxMemoryOption = Annotated[
    float | None, Option(metavar="GIB", help="For each replay. Default: half of the machine's.")
]
MaxDiskOption = Annotated[float | None, Option(metavar="GIB", help="For each replay. Default: 20.")]

CommandArgument = Annotated[
    list[str] | None,
    Argument(metavar="[-- COMMAND]", help="For an ordinary job: your command to run it."),
]
