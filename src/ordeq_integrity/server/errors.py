"""Refuses a request without a valid API key or of too great a size, and turns every error into the documented body."""

import hmac
import logging
import os
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ordeq_integrity.server.schemas import respond
from ordeq_integrity.store.api_keys import hash_of, scope_of
from ordeq_integrity.store.folder import ResultsFolder

logger = logging.getLogger("ordeq_integrity")

_MOST_BODY_BYTES = 64 * 1024


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, **details: Any) -> None:
        super().__init__(message)
        self.status = status
        self.body = {"error": {"code": code, "message": message, "details": details}}

    def response(self) -> Response:
        response = respond(self.body, self.status)
        if self.status == HTTPStatus.UNAUTHORIZED:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response


def invalid(field: str, message: str) -> ApiError:
    return ApiError(400, "VALIDATION_ERROR", message, field=field)


def unavailable(error: OSError) -> ApiError:
    logger.error("%s", error)
    return ApiError(503, "HISTORY_UNAVAILABLE", "The results folder cannot be used; the server's log says why.")


def handle_errors(app: FastAPI, router: APIRouter) -> None:
    @app.exception_handler(ApiError)
    async def refused(_: Request, error: ApiError) -> Response:
        return error.response()

    @app.exception_handler(OSError)
    async def no_history(_: Request, error: OSError) -> Response:
        return unavailable(error).response()

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        field = [part for part in first["loc"] if isinstance(part, str)][:2][-1]
        return invalid(field, f"{field}: {first['msg']}").response()

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        if error.status_code == HTTPStatus.BAD_REQUEST:
            return invalid("body", error.detail).response()
        response = ApiError(error.status_code, HTTPStatus(error.status_code).name, error.detail).response()
        if error.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
            # Starlette lists the methods of one route only, though several share a path.
            routes = [route for route in router.routes if isinstance(route, APIRoute)]
            fitting = [route for route in routes if route.path_regex.match(request.scope["path"])]
            methods = {method for route in fitting if route.path == fitting[0].path for method in route.methods or ()}
            response.headers["Allow"] = ", ".join(sorted(methods)) or "GET"
        return response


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
