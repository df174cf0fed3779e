"""Every command, under the job that it serves and with the module that defines it."""

from importlib import import_module

import click

JOBS = {
    "Track a job": {
        "ui": "dashboard",
        "list": "tracking",
        "annotate": "tracking",
        "artifacts": "keeping",
        "compare": "comparing",
        "diff": "reviewing",
        "sql": "querying",
        "views": "querying",
        "rehearse": "reviewing",
    },
    "Make a claim": {
        "run": "studies",
        "register": "studies",
        "check": "checking",
        "analyze": "analysing",
        "table": "studies",
        "report": "analysing",
        "seeds": "analysing",
        "publish": "publishing",
    },
    "Review a claim": {
        "review": "publishing",
        "checkout": "keeping",
        "audit": "reviewing",
        "verify": "integrity",
        "rebuild": "intervening",
    },
    "Study the order of tasks": {
        "init": "studies",
        "canonical": "intervening",
        "transplant": "intervening",
        "confirm": "studies",
    },
    "Move data in and out": {
        "import": "importing",
        "ingest": "streaming",
        "schema": "streaming",
        "tail": "streaming",
        "push": "transferring",
        "pull": "transferring",
        "export": "transferring",
        "seal": "integrity",
        "prune": "keeping",
    },
}
_MODULES = {name: module for commands in JOBS.values() for name, module in commands.items()}


class CommandsByJob(click.Group):
    """Loads only the command that is asked for. An unknown name loads them all, so that Click can suggest one."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        self.load(*([cmd_name] if cmd_name in _MODULES else _MODULES))
        return self.commands.get(cmd_name)

    def load(self, *names: str) -> None:
        for name in names:
            for each in vars(import_module(f"trainledger.cli.{_MODULES[name]}")).values():
                if isinstance(each, click.Command) and each.name == name:
                    self.add_command(each)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.load(*_MODULES)
        widest = max(map(len, self.commands))
        for job, names in JOBS.items():
            with formatter.section(job):
                formatter.write_dl(
                    [
                        (name.ljust(widest), self.commands[name].get_short_help_str(limit=200))
                        for name in names
                    ]
                )
