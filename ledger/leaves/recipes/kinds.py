"""Telling code and configs, which are stored, from data and credentials, which never are. In doubt a file is data."""

import os
import re
from collections.abc import Set
from functools import lru_cache
from typing import Any

import msgspec

from trainledger.ledger.events.recipes import SourceKind
from trainledger.ledger.jobs.credentials import CONFIG_SUFFIXES

CODE_SUFFIXES = (
    ".py",
    ".pyx",
    ".c",
    ".cc",
    ".cpp",
    ".cu",
    ".cuh",
    ".h",
    ".hpp",
    ".sh",
    ".sql",
    ".jinja",
    ".j2",
)
STORABLE_SUFFIXES = (*CODE_SUFFIXES, *CONFIG_SUFFIXES, ".json")

_MAX_ALIKE_FILES = 100
_MAX_CONFIG_LINES = 2_000
_MAX_JSON_BYTES = 1 << 16
_MAX_LIST_ITEMS = 32

_DATA_FOLDER = re.compile(r"(^|/)([^/]*[_.-])?(data|datasets?|corpus|corpora|annotations|labels|samples)/")
_CONFIG_FOLDER = re.compile(r"(^|/)_?(conf|configs?|cfgs?|settings|hparams|params|experiments?|recipes)_?/")
_CONFIG_NAME = re.compile(r"(?<![a-z])(conf|cfg|args|opts?)(?![a-z])|config|setting|param|option|deepspeed")
_LIST_ITEM = re.compile(r"^\s*- +[\w\"']+:|^\[\[|^\s*- +[\[{]", re.MULTILINE)
_LONG_ROW = re.compile(rf"\[(?:[^\[\],]*+,){{{_MAX_LIST_ITEMS * 4}}}")


def kind_of(path: str, location: str, text: str, words_in_code: Set[str]) -> SourceKind:
    """Return what a small text file holds that the job read, but did not import.

    A corpus may consist of source files, and a table may be YAML, so the suffix alone does not decide.
    """
    location = location.lower()
    folder, _, name = location.rpartition("/")
    if not name.endswith(STORABLE_SUFFIXES):
        return "data"
    is_among_configs, is_named_config = _CONFIG_FOLDER.search(f"{folder}/"), _CONFIG_NAME.search(name)
    if not is_among_configs:
        if is_in_data_folder(location) and not is_named_config:
            return "data"
        if _is_one_of_many(os.path.dirname(path), os.path.splitext(path)[1]):  # noqa: PTH120, PTH122
            return "data"
    if name.endswith(CODE_SUFFIXES):
        return "code"
    if name.endswith(CONFIG_SUFFIXES):
        is_table = len(_LIST_ITEM.findall(text)) > _MAX_LIST_ITEMS or _LONG_ROW.search(text)
        is_list = re.match(r"(\s*+(#.*|---)\n)*+\s*+- ", text)
        is_data = (is_table or is_list) and not (is_among_configs or is_named_config)
        return "data" if is_data or text.count("\n") > _MAX_CONFIG_LINES else "config"
    settings = _json_object(text)
    if not settings:
        return "data"
    if is_named_config:
        return "config"
    # The keys of a config are words of the code that reads it. Those of labels or a vocabulary are not.
    is_named_by_code = 2 * len(words_in_code & settings.keys()) > len(settings)
    return "config" if (is_among_configs or is_named_by_code) and not _holds_a_table(settings) else "data"


def is_in_data_folder(location: str) -> bool:
    return bool(_DATA_FOLDER.search(location.lower()))


@lru_cache(maxsize=1024)
def _is_one_of_many(folder: str, suffix: str) -> bool:
    try:
        return sum(name.endswith(suffix) for name in os.listdir(folder)) > _MAX_ALIKE_FILES  # noqa: PTH208
    except OSError:
        return False


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(text, type=dict[str, Any]) if len(text) <= _MAX_JSON_BYTES else None
    except (msgspec.DecodeError, RecursionError):
        return None


def _holds_a_table(settings: dict[str, Any]) -> bool:
    """Whether it has a long list, a list of records or rows, or columns: lists side by side that are equally long."""
    pending: list[Any] = [settings]
    while pending:
        values = list(pending.pop().values())
        lists = [value for value in values if isinstance(value, list)]
        if any(
            len(each) > _MAX_LIST_ITEMS or any(isinstance(item, dict | list) for item in each)
            for each in lists
        ):
            return True
        if len(lists) == len(values) > 0 and len(set(map(len, lists))) == 1:
            return True
        pending += [value for value in values if isinstance(value, dict)]
    return False
