"""Turns every error into the documented error body."""

import logging
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from ordeq_integrity.server.schemas import respond

logger = logging.getLogger("ordeq_integrity")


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
