"""API keys. A key is 256 random bits, so one SHA-256 is enough to store it safely."""

import hashlib
import secrets
import time
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import bindparam, func, insert, select, update

from adapters.request import Permission
from finalizer.errors import SetupError
from finalizer.ledger import totals
from finalizer.ledger.accounts import Account, Accounts
from finalizer.ledger.database import Session
from finalizer.ledger.entries import timestamp
from finalizer.ledger.schema import open_database
from finalizer.ledger.sql import as_json, gathered
from finalizer.ledger.tables import keys, state
from finalizer.limits import NO_LIMITS, Limits

PREFIX = "rd_"
CACHE_S = 0.5
"""How long a worker trusts what it knows of keys. A change waits this long, so it holds everywhere once it returns."""

_COLUMNS = select(keys.c.details, keys.c.token_secret)
_BY_HASH = _COLUMNS.where(keys.c.secret_hash == bindparam("wanted"))
_BY_ID = _COLUMNS.where(keys.c.id == bindparam("wanted"))
_ALL = gathered(select(keys.c.details))
_COUNT = select(func.count()).select_from(keys)
_ADD = insert(keys)
_CHANGE = update(keys).where(keys.c.id == bindparam("wanted")).values(details=bindparam("changed"))
_VERSION = select(state.c.keys_version)
_NEXT_VERSION = update(state).values(keys_version=state.c.keys_version + 1)


class Key(Struct, kw_only=True, omit_defaults=True):
    id: str
    name: Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]{1,128}\Z")]
    project: Annotated[str, Meta(pattern=r"\A[\w.-]{1,64}\Z")]
    created_at: str
    revoked_at: str | None = None
    permissions: frozenset[Permission] = frozenset()
    limits: Limits = NO_LIMITS


class StoredKey(Struct):
    key: Key
    token_secret: str
    """Signs the key's client tokens."""


def create_key(
    database_url: str, name: str, project: str = "default", *, permissions: Iterable[str] = (), **limits: Any
) -> str:
    """Returns the secret, which is stored nowhere. `limits` are the fields of `Limits`."""
    secret, key = new_key(name, project, permissions, limits)
    with open_database(database_url) as database:
        database.write(lambda session: _add(session, secret, key))
    return secret


def list_keys(database_url: str) -> list[tuple[Key, Account]]:
    def read(session: Session) -> list[tuple[Key, Account]]:
        found = _all(session)
        accounts = Accounts(session, [key.id for key in found], time.time())
        return [(key, accounts[key.id]) for key in found]

    with open_database(database_url, create=False) as database:
        return database.read(read)


def revoke_key(database_url: str, which: str) -> Key:
    return _change(database_url, which, lambda key: {"revoked_at": key.revoked_at or timestamp(time.time())})


def update_key(database_url: str, which: str, **limits: Any) -> Key:
    """Sets the given limits, removes those given as `None`, and keeps the rest."""
    return _change(database_url, which, lambda key: {"limits": msgspec.to_builtins(key.limits) | limits})


def new_key(name: str, project: str, permissions: Iterable[str], limits: dict[str, Any]) -> tuple[str, Key]:
    fields = {"id": f"key_{secrets.token_hex(8)}", "name": name, "project": project}
    key = _checked(fields | {"created_at": timestamp(time.time()), "permissions": list(permissions), "limits": limits})
    return PREFIX + secrets.token_hex(32), key


def add_if_first(session: Session, secret: str, key: Key) -> bool:
    if session.one(_COUNT)[0] == 0:
        _add(session, secret, key)
    return by_id(session, key.id) is not None


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def by_hash(session: Session, secret_hash: str) -> StoredKey | None:
    return _stored(session.one(_BY_HASH, wanted=secret_hash))


def by_id(session: Session, key_id: str) -> StoredKey | None:
    return _stored(session.one(_BY_ID, wanted=key_id))


def version(session: Session) -> int:
    """Grows whenever a key changes."""
    return int(session.one(_VERSION)[0])


def _add(session: Session, secret: str, key: Key) -> None:
    session.run(_ADD, id=key.id, secret_hash=hash_of(secret), token_secret=secrets.token_hex(32), details=as_json(key))


def _change(database_url: str, which: str, changes: Callable[[Key], dict[str, Any]]) -> Key:
    def write(session: Session) -> Key:
        old = named(session, which, prefer_active=True)
        key = _checked(msgspec.to_builtins(old) | changes(old))
        session.run(_CHANGE, wanted=key.id, changed=as_json(key))
        session.run(_NEXT_VERSION)
        totals.fold(session, time.time())  # a new budget counts everything spent so far
        return key

    with open_database(database_url, create=False) as database:
        key = database.write(write)
    time.sleep(CACHE_S)
    return key


def projects(session: Session) -> list[str]:
    return sorted({key.project for key in _all(session)})


def named(session: Session, which: str, *, prefer_active: bool) -> Key:
    """Finds a key by its secret, its id, or a name that only one key has."""
    if stored := by_hash(session, hash_of(which)):
        return stored.key
    found = [key for key in _all(session) if which in (key.id, key.name)]
    if prefer_active:
        found = [key for key in found if key.revoked_at is None] or found[:1]
    if not found:
        raise SetupError("No key has that id, name or secret. `roadie keys list` shows them.")
    if len(found) > 1:
        raise SetupError(f"Several keys are named {which!r}. Give one id: {', '.join(key.id for key in found)}.")
    return found[0]


def _all(session: Session) -> list[Key]:
    found = [msgspec.json.decode(details, type=Key) for (details,) in session.rows(_ALL)]
    return sorted(found, key=lambda key: key.created_at)


def _stored(row: tuple[str, str] | None) -> StoredKey | None:
    return None if row is None else StoredKey(msgspec.json.decode(row[0], type=Key), row[1])


def _checked(fields: dict[str, Any]) -> Key:
    try:
        return msgspec.convert(fields, Key)
    except msgspec.ValidationError as error:
        hints = {
            "`$.name`": "A key's name is 1 to 128 characters, on one line.",
            "`$.project`": "A project's name is 1 to 64 letters, digits, dots, dashes or underscores.",
        }
        raise SetupError(hints.get(str(error).rpartition(" ")[2], f"Invalid key: {error}")) from None
