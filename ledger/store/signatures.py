"""Ed25519 signatures on seals, in OpenSSH's SSHSIG format, so that `ssh-keygen -Y verify` checks them too."""

import base64
import hashlib
import re
import textwrap
from collections.abc import Callable
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_ssh_private_key, load_ssh_public_key

from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store import disk
from trainledger.ledger.store.commits import sha256
from trainledger.ledger.store.folder import SEALS, entries, open_inside
from trainledger.ledger.store.reader import Folder

NAMESPACE = b"trainledger"
MAX_FILE_BYTES = 1 << 16

_ALGORITHM = b"ssh-ed25519"
_BEGIN, _END = "-----BEGIN SSH SIGNATURE-----", "-----END SSH SIGNATURE-----"
_SIGNATURE_BYTES = 64
_KEY_TEXT = re.compile(r"\s*(\S+\s+AAAA|-----BEGIN)")


def private_key(path: Folder, passphrase: str | Callable[[], str] | None) -> Ed25519PrivateKey:
    """A `passphrase` that is a function is called only if the key is encrypted."""
    content = _key_file(path)
    problem = "expected an OpenSSH private key, as `ssh-keygen -t ed25519` makes"
    try:
        try:
            key = load_ssh_private_key(content, None)
        except TypeError:
            phrase = passphrase() if callable(passphrase) else passphrase
            if not phrase:
                raise BadInput(f"{path}: is encrypted, and no passphrase was given") from None
            problem = "the passphrase does not open this key"
            key = load_ssh_private_key(content, phrase.encode())
    except BadInput:
        raise
    except ValueError:
        raise BadInput(f"{path}: {problem}") from None
    except UnsupportedAlgorithm as error:
        raise BadInput(f"{path}: cannot use this key: {error}") from None
    if not isinstance(key, Ed25519PrivateKey):
        raise BadInput(f"{path}: expected an Ed25519 key, found {type(key).__name__}")
    return key


def public_key(source: Folder, ledger: Path) -> Ed25519PublicKey:
    """From a file, or the key's own text. Messages never repeat either, in case it is the private key."""
    if isinstance(source, str) and _KEY_TEXT.match(source):
        place, content = "the key given", source.encode(errors="replace")
    else:
        place, content = str(source), _key_file(source)
        if Path(source).expanduser().resolve().is_relative_to(ledger.resolve()):
            raise BadInput(
                f"{source}: lies inside the ledger, where a forger would put a key of their own. "
                "Get the author's key by another route"
            )
    try:
        key = load_ssh_public_key(content.strip())
    except (ValueError, UnsupportedAlgorithm):
        raise BadInput(
            f"{place}: expected a public key, the line `ssh-ed25519 AAAA…` of a .pub file"
        ) from None
    if not isinstance(key, Ed25519PublicKey):
        raise BadInput(f"{place}: expected an Ed25519 key, found {type(key).__name__}")
    return key


def _key_file(path: Folder) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            return file.read(MAX_FILE_BYTES)
    except OSError as error:
        raise BadInput(f"{path}: cannot read a key: {error.strerror}") from None


def fingerprint(key: Ed25519PublicKey) -> str:
    """Return a key's fingerprint, as `ssh-keygen -l` shows it."""
    return "SHA256:" + base64.b64encode(hashlib.sha256(_wire(key)).digest()).decode().rstrip("=")


def write_signature(folder: Path, seal: bytes, key: Ed25519PrivateKey) -> None:
    public = key.public_key()
    body = base64.b64encode(_envelope(public, key.sign(_signed(seal)))).decode()
    path = folder / SEALS / f"{sha256(seal)}.{sha256(_wire(public))[:16]}.sig"
    with disk.failing_as(f"{path}: cannot write a signature"):
        disk.publish(path, "\n".join([_BEGIN, *textwrap.wrap(body, 70), _END, ""]).encode())


def signature_files(folder: Path) -> dict[str, list[Path]]:
    """Return the signatures' files, by the digest of the seal that each claims to sign."""
    found: dict[str, list[Path]] = {}
    for path in entries(folder / SEALS):
        if path.suffix == ".sig":
            found.setdefault(path.name.partition(".")[0], []).append(path)
    return found


def signs(path: Path, seal: bytes, key: Ed25519PublicKey) -> bool:
    """Only the signature's own 64 bytes are taken from the file. All else must be what this key would write."""
    with open_inside(path) as file:
        text = file.read(MAX_FILE_BYTES)
    try:
        envelope = base64.b64decode(text.strip().removeprefix(_BEGIN.encode()).removesuffix(_END.encode()))
        signature = envelope[-_SIGNATURE_BYTES:]
        key.verify(signature, _signed(seal))
    except (ValueError, InvalidSignature):
        return False
    return envelope == _envelope(key, signature)


def _signed(seal: bytes) -> bytes:
    return b"SSHSIG" + _strings(NAMESPACE, b"", b"sha512", hashlib.sha512(seal).digest())


def _envelope(key: Ed25519PublicKey, signature: bytes) -> bytes:
    fields = _wire(key), NAMESPACE, b"", b"sha512", _strings(_ALGORITHM, signature)
    return b"SSHSIG" + (1).to_bytes(4) + _strings(*fields)


def _wire(key: Ed25519PublicKey) -> bytes:
    return _strings(_ALGORITHM, key.public_bytes_raw())


def _strings(*fields: bytes) -> bytes:
    return b"".join(len(field).to_bytes(4) + field for field in fields)
