"""Checks each request's API key and size before any other code reads the request."""

import hmac
import os

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ordeq_integrity.server.errors import ApiError, unavailable
from ordeq_integrity.store.api_keys import hash_of, scope_of
from ordeq_integrity.store.folder import ResultsFolder

_MOST_BODY_BYTES = 64 * 1024


class AuthMiddleware:
    def __init__(self, app: ASGIApp, folder: ResultsFolder, admin_key: str) -> None:
        self._app = app
        self._folder = folder
        self._admin_hash = hash_of(os.fsencode(admin_key)) if admin_key else ""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        try:
            self._authorize(scope)
            unread = [await _whole_body(receive)]
        except ApiError as error:
            await error.response()(scope, receive, send)
            return

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, replay, send)

    def _authorize(self, request: Scope) -> None:
        scheme, _, key = Headers(scope=request).get("authorization", "").partition(" ")
        scope = self._scope_of(key.strip()) if scheme.lower() == "bearer" else None
        if scope is None:
            raise ApiError(401, "UNAUTHORIZED", "Send a valid API key in the header `Authorization: Bearer KEY`.")
        if scope == "read-only" and request["method"] not in ("GET", "HEAD"):
            message = "This needs a read-write or admin key."
            raise ApiError(403, "FORBIDDEN", message, current_scope=scope, required_scope="read-write")

    def _scope_of(self, key: str) -> str | None:
        key_hash = hash_of(key.encode("latin-1"))
        if hmac.compare_digest(key_hash, self._admin_hash):
            return "admin"
        try:
            return scope_of(self._folder, key_hash)
        except OSError as error:
            raise unavailable(error) from error


async def _whole_body(receive: Receive) -> Message:
    body = b""
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > _MOST_BODY_BYTES:
            problem = f"The body must not be larger than {_MOST_BODY_BYTES} bytes."
            raise ApiError(413, "PAYLOAD_TOO_LARGE", problem, limit=_MOST_BODY_BYTES)
        if not message.get("more_body"):
            return {"type": "http.request", "body": body}
    return message
