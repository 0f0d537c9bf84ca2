"""Client tokens: short-lived JWTs that let a browser or a phone call as one end user of one key."""

import re
import time
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from adapters.request import EndUser, Operation
from finalizer.errors import ApiError
from finalizer.keys import StoredKey
from finalizer.ledger.entries import timestamp

TokenScope = Literal["ai.chat", "ai.embed", "ai.image"]
OPERATIONS: dict[TokenScope, Operation] = {"ai.chat": "chat", "ai.embed": "embeddings", "ai.image": "images"}

_KEY_ID = re.compile(r"key_[0-9a-f]{16}")


class TokenRequest(Struct, forbid_unknown_fields=True):
    end_user: EndUser
    ttl_seconds: Annotated[int, Meta(ge=1, le=3600)] = 900
    scopes: Annotated[list[TokenScope], Meta(min_length=1, max_length=16)] = msgspec.field(
        default_factory=lambda: ["ai.chat"]
    )


class TokenReply(Struct):
    token: str
    expires_at: str
    """RFC 3339, in UTC."""
    end_user_id: str


class Claims(Struct, omit_defaults=True):
    sub: str
    exp: int
    scopes: list[TokenScope]
    plan: str | None = None


def sign(stored: StoredKey, request: TokenRequest) -> TokenReply:
    import jwt  # with its ciphers, it is slow to import

    user = request.end_user
    claims = Claims(user.id, int(time.time()) + request.ttl_seconds, sorted(set(request.scopes)), user.plan)
    token = jwt.encode(msgspec.to_builtins(claims), stored.token_secret, "HS256", headers={"kid": stored.key.id})
    return TokenReply(token, timestamp(claims.exp), user.id)


def signer_id(token: str) -> str:
    """The id of the key that the token says signed it."""
    import jwt

    try:
        key_id = jwt.get_unverified_header(token).get("kid", "")
    except (jwt.InvalidTokenError, ValueError):
        raise invalid_token() from None
    if not _KEY_ID.fullmatch(key_id):
        raise invalid_token()
    return str(key_id)


def verify(stored: StoredKey, token: str) -> Claims:
    import jwt

    try:
        return msgspec.convert(jwt.decode(token, stored.token_secret, algorithms=["HS256"]), Claims)
    except jwt.ExpiredSignatureError:
        raise ApiError(401, "token_expired", "This client token has expired. Get a new one.") from None
    except (jwt.InvalidTokenError, msgspec.ValidationError):
        raise invalid_token() from None


def invalid_token() -> ApiError:
    return ApiError(401, "invalid_token", "This client token is not valid. Get one from POST /v1/client-tokens.")
