"""How this process was started, in a form that can be run again elsewhere."""

import os
import platform
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trainledger.ledger.events.recipes import Launch
from trainledger.ledger.jobs.masking import is_secret, masked_command, masked_text
from trainledger.ledger.leaves.recipes.places import Project, is_installed
from trainledger.ledger.leaves.recipes.reads import is_interactive
from trainledger.ledger.leaves.recipes.stored import PATH_SETTING, SETTING, is_in_project, is_location
from trainledger.ledger.leaves.recipes.unseen import file_of

_CONSOLE_SCRIPT = re.compile(r"#!.*^from ([\w.]+) import (\w+)$.*sys\.exit\(([\w.]+)\(\)\)", re.S | re.M)
_SET_BY_A_LAUNCHER = re.compile(r"(LOCAL_|GROUP_|ROLE_|NODE_)?(RANK|WORLD_SIZE)|(MASTER|TORCHELASTIC)_.*")
_NAMES_A_SECRET = re.compile(r"(^|_)(PIN|OTP|PASS|PW|KEY|TOKEN|AUTH)(_|$)|SECRET|PASSW|CREDENTIAL", re.I)


@dataclass(frozen=True)
class Invocation:
    """`arguments` follow `python`, and are None if there is no command to run again. `script` is the place among them
    of the script's path. `main_file` is the first of the user's own files to run. `variables` are those that the
    process began with and that could be recorded."""

    arguments: tuple[str, ...] | None
    script: int | None
    main_file: Path | None
    folder: Path
    variables: dict[str, str]
    is_under_torchrun: bool

    def project(self) -> Project:
        if self.main_file is None:
            return Project(self.folder, self.folder)
        folder = self.main_file.parent.resolve()
        while (
            self.script is None
            and (folder / "__init__.py").exists()
            and folder not in (self.folder, folder.parent)
        ):
            folder = folder.parent
        return Project(folder, self.folder)


def starting_variables() -> dict[str, str]:
    """Return the environment as it was before the script, or a `.env` file that it loaded, added to it."""
    try:
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    except OSError:
        return dict(os.environ)
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}


def this_invocation(folder: Path, environment: dict[str, str]) -> Invocation:
    """`folder` is the working folder as it was when trainledger was imported."""
    variables = {
        name: value
        for name, value in environment.items()
        if (SETTING.fullmatch(f"{name}={value}") or _holds_a_path(name, value, folder))
        and not (_NAMES_A_SECRET.search(name) or is_secret(name, value))
    }
    is_under_torchrun = "TORCHELASTIC_RUN_ID" in environment
    arguments, main = tuple(sys.orig_argv[1:]), sys.modules.get("__main__")
    file, script = file_of(main), None
    if is_interactive() or (
        file in (None, "<stdin>") and not any(re.match(r"-\w*[cm]", word) for word in arguments)
    ):
        return Invocation(None, None, None, Path.cwd(), variables, is_under_torchrun)
    if file and getattr(main, "__spec__", None) is None:
        script = next(
            (at for at, word in enumerate(arguments) if file == word or file.endswith(f"/{word}")), None
        )
    if file and script is not None:
        if (
            file != arguments[script]
        ):  # Python joined it to the working folder, which the script may since have left.
            folder = Path(file.removesuffix(arguments[script]))
        if entry := _entry_point(Path(file)):
            module, name, call = entry.groups()
            code = f"import sys; sys.argv[0] = {Path(file).name!r}; from {module} import {name}; sys.exit({call}())"
            arguments = (*arguments[:script], "-c", code, *arguments[script + 1 :])
            file, script = file_of(sys.modules.get(module)), None
    main_file = None if file is None or is_installed(file) else Path(file)
    return Invocation(arguments, script, main_file, folder, variables, is_under_torchrun)


def _holds_a_path(name: str, value: str, folder: Path) -> bool:
    """A key may have slashes too, but names nothing on the disk. The job may be about to make all but the path's top."""
    if not PATH_SETTING.fullmatch(f"{name}={value}") or masked_text(value) != value:
        return False
    parts = Path(value).parts
    return os.path.exists(folder / Path(*parts[: 2 if value.startswith("/") else 1]))  # noqa: PTH110


def _entry_point(script: Path) -> re.Match[str] | None:
    """A console script lies in the author's installation, so its call is recorded in its place."""
    with suppress(OSError, UnicodeDecodeError):
        if is_installed(str(script)):
            return _CONSOLE_SCRIPT.match(script.read_text(encoding="utf-8")[:2000])
    return None


def launch_of(invocation: Invocation, project: Project, record_command: bool, mask_secrets: bool) -> Launch:
    arguments = list(invocation.arguments or ())
    if (
        invocation.script is not None
        and invocation.main_file
        and Path(arguments[invocation.script]).is_absolute()
    ):
        script = invocation.main_file.parent.resolve() / invocation.main_file.name
        if invocation.folder.is_relative_to(project.root):
            arguments[invocation.script] = os.path.relpath(script, invocation.folder)
    words = [word.encode(errors="backslashreplace").decode() for word in ("python", *arguments)]
    command = masked_command(words) if mask_secrets else tuple(words)
    settings = [
        setting
        for name, value in invocation.variables.items()
        if name.startswith("ACCELERATE_") and SETTING.fullmatch(setting := f"{name}={value}")
    ]
    is_accelerated = "ACCELERATE_MIXED_PRECISION" in invocation.variables
    is_launched = invocation.is_under_torchrun or is_accelerated
    processes = invocation.variables.get("WORLD_SIZE", "") if is_launched else ""
    folder = project.location(str(invocation.folder))
    return Launch(
        command=command if record_command and invocation.arguments is not None else (),
        folder=folder if is_location(folder) or folder == "/" else ".",
        python=platform.python_version(),
        module_path=_module_path(project),
        root=_plain(project.root) if record_command else None,
        home=_plain(project.home) if record_command else None,
        launcher="torchrun" if invocation.is_under_torchrun else "accelerate" if is_accelerated else None,
        processes=max(1, int(processes)) if processes.isdigit() else 1,
        launcher_settings=tuple(sorted(settings)) if is_accelerated else (),
    )


def recordable_variables(invocation: Invocation, record_command: bool) -> dict[str, str]:
    """A launcher gives each rank some variables of its own, and will do so again. Paths are as private as the command."""
    return {
        name: value
        for name, value in invocation.variables.items()
        if not (invocation.is_under_torchrun and _SET_BY_A_LAUNCHER.fullmatch(name))
        and (record_command or SETTING.fullmatch(f"{name}={value}"))
    }


def _plain(folder: Path) -> str | None:
    return (
        str(folder)
        if folder.is_absolute() and (is_location(str(folder)) or folder == folder.parent)
        else None
    )


def _module_path(project: Project) -> tuple[str, ...]:
    """An editable install may find a package with no entry in `sys.path`, so the packages' own folders count too."""
    folders = [entry for entry in sys.path if isinstance(entry, str) and not is_installed(f"{entry}/")]
    for name, module in sys.modules.copy().items():
        if "." not in name and (file := file_of(module)) and file.endswith(f"/{name}/__init__.py"):
            folders += [] if is_installed(file) else [file.removesuffix(f"/{name}/__init__.py")]
    locations = (project.location(os.path.realpath(folder)) for folder in folders)
    inside = (each for each in locations if each == "." or (is_in_project(each) and is_location(each)))
    return tuple(dict.fromkeys(each for each in inside if ":" not in each))
