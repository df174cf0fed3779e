"""Telling by its name whether a file holds credentials, so that it is never stored by accident."""

import os
import re
import warnings
from collections.abc import Iterable

from trainledger.ledger.jobs.masking import is_secret

CONFIG_SUFFIXES = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".jsonnet", ".args")

_CREDENTIAL_FOLDER = re.compile(
    r"/(\.(ssh|aws|azure|gnupg|kube|docker|kaggle)|gcloud|\.?secrets|\.?credentials)/"
)
_CREDENTIAL_NAME = re.compile(
    r"\.env(rc|[._-].*)?|.*\.(env|pem|key|p12|pfx|jks|keytab|token|secret)|[._]netrc|id_(rsa|dsa|ecdsa|ed25519).*"
    r"|\.(pgpass|npmrc|pypirc|boto|s3cfg|databrickscfg|my\.cnf|comet\.config)|(kaggle|auth)\.json|rclone\.conf"
    r"|stored_tokens|keys?(\.txt)?|.*(service[_-]?account|client[_-]secret).*\.json"
)
_MAY_NAME_A_SECRET = re.compile("key|token|secret|pass|pwd|credential")
_TEXT_SUFFIXES = ("", ".txt", ".json", ".py", *CONFIG_SUFFIXES)


def is_credential(path: str) -> bool:
    """Whether a file's name says that it holds a password, a key or a token."""
    name = path.rpartition("/")[2].lower()
    if _CREDENTIAL_NAME.fullmatch(name) or _CREDENTIAL_FOLDER.search(path):
        return True
    if not _MAY_NAME_A_SECRET.search(name):
        return False
    stem, suffix = os.path.splitext(name)  # noqa: PTH122
    is_module_of_tokens = suffix == ".py" and "token" in stem
    return suffix in _TEXT_SUFFIXES and not is_module_of_tokens and is_secret(stem, "value")


def without_credentials(paths: Iterable[str], folder: str) -> list[str]:
    """Return the files that may be stored, of those below a folder that was asked for whole. The user is told of others.

    A repository's config is among those, since its remote's address may hold a token.
    """
    kept, left_out = list[str](), list[str]()
    for path in paths:
        (left_out if is_credential(f"/{path}") or f"/{path}".endswith("/.git/config") else kept).append(path)
    if left_out:
        warnings.warn(
            f"{len(left_out):,} of the files in {folder} may hold credentials, and were not stored: "
            f"{', '.join(left_out[:5])}. To store one, name it by itself",
            stacklevel=2,
        )
    return kept
