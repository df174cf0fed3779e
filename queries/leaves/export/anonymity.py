"""Taking the names of hosts and users, and home paths, out of the events that are to be published."""

import getpass
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

import pyarrow as pa

from trainledger.ledger.store.reader import Ledger
from trainledger.ledger.store.schema import TEXT

AUTHOR = "author"
HOME = f"/home/{AUTHOR}"
STAND_IN = rf"\b(?:{AUTHOR}|host-\d+)\b"
"""Matches what takes the place of a name."""

_ABSOLUTE_PATH = re.compile(r"""(?<![\w.~/-])/[^\s"',:]+""")
_USUAL_HOME = re.compile(r"(?<![\w.~/-])/(?:home|Users)/[\w.-]+")
_SHORTEST_HOST = 4
_NO_HOST = re.compile(r"localhost|host(-\d+)?")
_NO_PERSON = {"root", "user", "ubuntu", "admin", "runner", "jovyan", "ec2-user"}
# A commit's name can be searched for. What a job printed is full of paths, and no review needs it.
_EMPTIED = {("environment", "git_commit"), ("export", "condition")}
_LEFT_OUT = {"console"}


class Anonymizer:
    """`fixed` are the texts that a digest binds, such as a plan and its code, by what to call each.

    A name that one of those holds cannot be taken out. It then stays everywhere, so that paths still agree, and
    `leaks` says so.
    """

    def __init__(self, ledger: Ledger, fixed: Iterable[tuple[str, str]]) -> None:
        hosts = {stream.origin.host for stream in ledger.streams if stream.origin}
        hosts |= set(ledger.table("environment", ["host"])["host"].drop_null().to_pylist())
        free = (alias for number in count(1) if (alias := f"host-{number}") not in hosts)
        self._aliases = {
            host: host if re.fullmatch(r"host(-\d+)?", host) else next(free) for host in sorted(hosts)
        }
        homes = {str(Path.home()), *ledger.table("launch", ["home"])["home"].drop_null().to_pylist()} - {
            "/",
            HOME,
        }
        users = {Path(each).name for each in homes}
        with suppress(OSError, KeyError):
            users.add(getpass.getuser())
        user = rf"(?<![A-Za-z0-9])(?:{'|'.join(map(re.escape, users))})(?![A-Za-z0-9])"
        roots = ledger.table("launch", ["root"])["root"].drop_null().unique().to_pylist()
        folders = {each: re.sub(user, AUTHOR, each) for each in roots if users} | dict.fromkeys(homes, HOME)
        for folder in folders.keys() - homes:
            for home in (each for each in homes if folder.startswith(f"{each}/")):
                folders[folder] = HOME + re.sub(user, AUTHOR, folder.removeprefix(home))
        self._patterns = {
            **{
                folder: (
                    rf"(?<![\w.~/-]){re.escape(folder)}(?![\w.-])",
                    folders[folder].replace("\\", "\\\\"),
                )
                for folder in sorted(folders, key=len, reverse=True)
                if folders[folder] != folder
            },
            **{
                name: (rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", alias)
                for host, alias in self._aliases.items()
                for name in (host, host.partition(".")[0])
                if len(name) >= _SHORTEST_HOST and not _NO_HOST.fullmatch(name)
            },
        }
        self._users, self._other_homes = users - {AUTHOR}, True
        people = "|".join(map(re.escape, self._users - _NO_PERSON))
        self._person = re.compile(rf"(?<![A-Za-z0-9])(?:{people})(?![A-Za-z0-9])" if people else "(?!)")
        self.leaks: list[str] = []
        for what, text in fixed:
            self._keep_names_in(what, text)

    def host(self, name: str) -> str:
        return self._aliases.get(name, "host")

    def batch(self, tag: str, batch: pa.RecordBatch) -> pa.RecordBatch:
        if tag in _LEFT_OUT:
            return batch[:0]
        columns = [
            self._column(tag, field, column)
            for field, column in zip(batch.schema, batch.columns, strict=True)
        ]
        return pa.RecordBatch.from_arrays(columns, schema=batch.schema)

    def text(self, text: str) -> str:
        """A user may be called adam, so a user's name is replaced only in a path, an address or a key that says so."""
        for pattern, alias in self._patterns.values():
            text = re.sub(pattern, alias, text)
        if self._other_homes:
            text = _USUAL_HOME.sub(HOME, text)
        text = _ABSOLUTE_PATH.sub(
            lambda path: "/".join(AUTHOR if each in self._users else each for each in path[0].split("/")),
            text,
        )
        for name in map(re.escape, self._users):
            text = re.sub(
                rf'(?<![\w.-]){name}(?=@)|((?:user|user_?name|author|owner|entity)": "){name}(?=")',
                rf"\1{AUTHOR}",
                text,
            )
        return text

    def _keep_names_in(self, what: str, text: str) -> None:
        if self.text(text) == text:
            self._warn_of_people(what, [text])
            return
        found = [name for name, (pattern, _) in self._patterns.items() if re.search(pattern, text)]
        found += {each for each in _USUAL_HOME.findall(text) if each != HOME}
        parts = {part for path in _ABSOLUTE_PATH.findall(text) for part in path.split("/")}
        users = {name for name in self._users if name in parts or f"{name}@" in text or f'"{name}"' in text}
        self._other_homes &= not _USUAL_HOME.search(text)
        self._patterns = {name: each for name, each in self._patterns.items() if name not in found}
        self._users -= users
        self.leaks.append(f"{what} names {', '.join(dict.fromkeys(found or sorted(users)))}")

    def _warn_of_people(self, what: str, texts: Iterable[str]) -> None:
        """Only the author can tell whether a word that stays is their name."""
        found = next(filter(None, map(self._person.search, texts)), None)
        if (
            found
            and (leak := f"{what} has the word {found[0]}, which is also a user's name") not in self.leaks
        ):
            self.leaks.append(leak)

    def _column(self, tag: str, field: pa.Field, column: pa.Array) -> pa.Array:
        if (tag, field.name) in _EMPTIED:
            return pa.nulls(len(column), field.type)
        is_list = field.type == pa.list_(TEXT)
        if (
            not (field.type == TEXT or is_list)
            or tag == "plan"
            or field.name.endswith(("digest", "digests", "values"))
        ):
            return column
        change: Callable[[str], str] = self.host if field.name == "host" else self.text
        if (tag, field.name) == ("variable", "value"):
            change = self._variable
        if tag in ("meter", "energy") and field.name == "meter":
            change = self._meter
        texts = (column.values if is_list else column).dictionary.to_pylist()
        changed = {text: change(text) for text in texts if text is not None}
        self._warn_of_people(f"the {field.name} of a {tag} event", changed.values())
        if all(old == new for old, new in changed.items()):
            return column
        rows = column.to_pylist()
        return pa.array(
            [row and [*map(changed.get, row)] if is_list else changed.get(row) for row in rows], field.type
        )

    def _variable(self, value: str) -> str:
        """A script that reads USER must be given the name that its config and its paths now have."""
        return AUTHOR if value in self._users else self.text(value)

    def _meter(self, name: str) -> str:
        host, divider, rest = name.partition("/")
        return self._aliases[host] + divider + rest if host in self._aliases else self.text(name)
