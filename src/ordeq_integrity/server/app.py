"""The endpoints."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, FastAPI, Query, Request, Response

from ordeq_integrity.pipeline.planning.user_modules import Catalog
from ordeq_integrity.server import execution, schemas
from ordeq_integrity.server.asset import Asset
from ordeq_integrity.server.errors import ApiError, handle_errors
from ordeq_integrity.server.execution import scheduling
from ordeq_integrity.server.middleware import AuthMiddleware
from ordeq_integrity.server.schemas import One, Page, respond
from ordeq_integrity.store.api_keys import list_keys
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.stored_checks import Definition

_MOST_EXECUTIONS_AT_ONCE = 8
_ASSET = "/sdk/referential/{asset_id}"
_CHECK = f"{_ASSET}/{{check_id}}"
_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": schemas.Error} for status in (400, 401, 403, 404, 413, 503, "4XX")
}

Offset = Annotated[int, Query(ge=0, le=2**53)]

# The endpoints that only read are `async`. A read takes less time than passing it to a thread would.
router = APIRouter(prefix="/api/v1", responses=_ERROR_RESPONSES)


def create_app(catalogs: Sequence[Catalog], folder: ResultsFolder, admin_key: str) -> FastAPI:
    assets = {catalog.name: Asset(folder, catalog) for catalog in catalogs}

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        with scheduling(folder, assets):
            yield {"assets": assets, "folder": folder, "executions": CapacityLimiter(_MOST_EXECUTIONS_AT_ONCE)}

    app = FastAPI(
        title="ordeq-integrity",
        version=version("ordeq-integrity"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.include_router(router)
    app.add_middleware(AuthMiddleware, folder=folder, admin_key=admin_key)
    handle_errors(app, router)
    description = app.openapi()
    description["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{"key": []}]
    return app


def _asset(request: Request, asset_id: str) -> Asset:
    assets: dict[str, Asset] = request.state.assets
    if asset_id not in assets:
        raise ApiError(404, "ASSET_NOT_FOUND", f"The assets here are {', '.join(assets)}.", asset_id=asset_id)
    return assets[asset_id]


def _page(items: list[str], total: int, limit: int, offset: int) -> Response:
    """Return a page of `items`, which are already JSON."""
    pagination = json.dumps({"total": total, "limit": limit, "offset": offset, "has_more": offset + limit < total})
    body = f'{{"data": {{"items": [{",".join(items)}]}}, "pagination": {pagination}}}'
    return Response(body, media_type="application/json")


@router.get(f"{_ASSET}/summary", response_model=One[schemas.Summary])
async def summarize(request: Request, asset_id: str) -> Response:
    return respond({"data": _asset(request, asset_id).summary()})


@router.get(_ASSET, response_model=Page[schemas.Check])
async def list_checks(
    request: Request,
    asset_id: str,
    is_active: bool | None = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 50,
    offset: Offset = 0,
) -> Response:
    return _page(*_asset(request, asset_id).checks(is_active, limit, offset), limit, offset)


@router.post(_ASSET, response_model=One[schemas.Check], status_code=201)
async def create_check(request: Request, asset_id: str, body: schemas.NewCheck) -> Response:
    asset, definition = _asset(request, asset_id), Definition(**body.model_dump())
    await to_thread.run_sync(execution.refuse_unknown_names, definition, asset.catalog)
    return respond({"data": await to_thread.run_sync(asset.create, definition)}, 201)


@router.get(_CHECK, response_model=One[schemas.Check])
async def get_check(request: Request, asset_id: str, check_id: str) -> Response:
    return respond({"data": _asset(request, asset_id).check(check_id)})


@router.patch(_CHECK, response_model=One[schemas.Check])
def update_check(request: Request, asset_id: str, check_id: str, body: schemas.Changes) -> Response:
    return respond({"data": _asset(request, asset_id).update(check_id, body.model_dump(exclude_unset=True))})


@router.delete(_CHECK, response_model=One[schemas.Deleted])
def delete_check(request: Request, asset_id: str, check_id: str) -> Response:
    _asset(request, asset_id).delete(check_id)
    return respond({"data": {"id": check_id, "deleted": True}})


@router.post(f"{_CHECK}/execute", response_model=One[schemas.CheckResult])
async def execute_check(request: Request, asset_id: str, check_id: str) -> Response:
    asset = _asset(request, asset_id)
    check = asset.runnable(check_id)
    result = await to_thread.run_sync(execution.execute, check, asset, limiter=request.state.executions)
    return respond({"data": asset.result_at(check_id, result.checked_at)})


@router.get(f"{_CHECK}/results", response_model=Page[schemas.CheckResult])
async def list_results(
    request: Request,
    asset_id: str,
    check_id: str,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    offset: Offset = 0,
) -> Response:
    return _page(*_asset(request, asset_id).results(check_id, limit, offset), limit, offset)


@router.get("/sdk/api-keys/usage", include_in_schema=False)
@router.get("/api-keys/usage", response_model=One[schemas.KeyUsage])
async def key_usage(request: Request) -> Response:
    """Count the active API keys. AnomalyArmor's client calls this to test a key when it logs in."""
    return respond({"data": {"current_count": sum(not key["revoked_at"] for key in list_keys(request.state.folder))}})
