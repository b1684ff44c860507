"""The FastAPI application: the routes, the pages, and one shape for every refusal."""

import contextlib
import importlib.resources
import sqlite3
from concurrent.futures import Executor
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Scope

from sip17_core.errors import Sip17Error
from sip17_line.station import (
    decision_routes,
    guard,
    model_routes,
    prometheus,
    review_routes,
    schemas,
    teach_routes,
)
from sip17_line.station.alarms import MOST_KEPT
from sip17_line.station.refusal import Refusal
from sip17_line.station.settings import MB
from sip17_line.station.station import Station
from sip17_line.station.teach import Teacher
from sip17_line.station.update import Updater

_PAGES = importlib.resources.files("sip17_line.station") / "pages"
# Not `mimetypes`, which on Windows often calls a script text/plain.
_KINDS = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_REFUSALS = {
    400: "The body is malformed.",
    401: "The token is missing or wrong.",
    403: "The request comes from another site's page.",
    404: "There is no such thing.",
    408: "The body stalled, or came too slowly.",
    409: "The station's state does not allow it.",
    413: "The body is too large.",
    422: "The image or a value is not usable.",
    503: "The station is overloaded. Try again after `Retry-After` seconds.",
    507: "The disk is full, or the store is damaged.",
}
_YEAR = 365 * 24 * 3600


def build(
    station: Station,
    updater: Updater,
    teacher: Teacher,
    deciders: Executor,
    demo: schemas.Controls | None = None,
) -> ASGIApp:
    """Returns the application behind its guard."""
    token = station.settings.token
    app = FastAPI(
        title="SIP-17 station",
        version="1",
        description="Decides on images of parts, and keeps a person in the loop.",
        docs_url=None,  # Those pages load their scripts from the internet.
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        generate_unique_id_function=lambda route: route.name,
        responses={s: {"model": schemas.Problem, "description": t} for s, t in _REFUSALS.items()},
    )
    metrics = prometheus.Metrics(station)
    app.include_router(decision_routes.router(station, deciders))
    app.include_router(review_routes.router(station))
    app.include_router(model_routes.router(station, updater))
    app.include_router(teach_routes.router(station, updater, teacher))

    @app.get("/v1/status", tags=["station"])
    def status() -> schemas.Status:
        """Returns whether parts are flowing, the live model, the alarms and the audit."""
        return station.status(demo.scene if demo else None)

    @app.get("/v1/live", response_model=schemas.Live, tags=["station"])
    def live() -> Response:
        """Returns the latest decisions and the rates."""
        bins = dict(station.buffer.taken) if station.buffer else None
        more = {"last_hour": station.log.last_hour(), "bins": bins}
        return decision_routes.as_json(station.activity.live() | more)

    @app.get("/v1/alarms", tags=["station"])
    def alarms(limit: Annotated[int, Query(ge=1, le=MOST_KEPT)] = 100) -> list[schemas.Alarm]:
        """Returns the alarms that stand or stood, the newest first."""
        with contextlib.suppress(sqlite3.Error):
            station.alarms.save()
        return station.alarms.history(limit)

    text = {200: {"content": {"text/plain": {"schema": {"type": "string"}}}}}

    @app.get("/metrics", response_class=Response, responses=text, tags=["station"])  # type: ignore[arg-type]
    def scrape() -> Response:
        """Returns the metrics for Prometheus."""
        return Response(metrics.text(), media_type=prometheus.CONTENT_TYPE)

    @app.post("/v1/session", status_code=204, tags=["station"])
    def log_in(login: schemas.Login, response: Response) -> None:
        """Trades the token for a cookie, which the pages use."""
        if token is not None:
            if not guard.same(login.token.strip(), token):
                raise Refusal(401, "That is not this station's token.")
            response.set_cookie(*guard.session(token), _YEAR, httponly=True, samesite="strict")

    if demo:

        @app.post("/v1/demo", tags=["station"])
        def stage(controls: schemas.Controls) -> schemas.Controls:
            """Changes what the simulated belt does."""
            demo.scene = controls.scene
            return demo

    _add_pages(app)
    _describe_token(app, required=token is not None)

    def refuse(scope: Scope, error: Exception) -> Response:
        refusal = _refusal(error, station.database.damage)
        if guard.is_frame(scope) and refusal.status not in (
            401,
            403,
        ):  # Strangers count for nothing.
            late = refusal.status in (408, 503)
            station.turn_away("late" if late else "refused", str(refusal))
        metrics.refusals.labels(refusal.status).inc()
        return guard.response(refusal)

    async def handle(request: Request, error: Exception) -> Response:
        return refuse(request.scope, error)

    foreseen = (Sip17Error, HTTPException, RequestValidationError, ClientDisconnect)
    for kind in (*foreseen, OSError, sqlite3.Error):
        app.add_exception_handler(kind, handle)
    return guard.Guard(app, token, station.settings.max_image_mb * MB, refuse)


def _add_pages(app: FastAPI) -> None:
    pages = {file.name: file.read_bytes() for file in _PAGES.iterdir()}

    @app.get("/pages/{name}", include_in_schema=False)
    async def page(name: str) -> Response:
        if name not in pages:
            raise Refusal(404, "There is no such page.")
        kind = _KINDS[name.rpartition(".")[2]]
        return Response(pages[name], headers={"Cache-Control": "no-cache"}, media_type=kind)

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return await page("index.html")


def _describe_token(app: FastAPI, required: bool) -> None:
    """Adds what FastAPI cannot see, since the guard lies outside it."""
    generate = app.openapi

    def described() -> dict[str, Any]:
        description = generate()
        schemes = {"token": {"type": "http", "scheme": "bearer"}}
        description["components"]["securitySchemes"] = schemes
        description["security"] = [{"token": []}] if required else []
        description["paths"]["/v1/session"]["post"]["security"] = []
        return description

    app.openapi = described  # type: ignore[method-assign]


def _refusal(error: Exception, damage: str | None) -> Refusal:
    if isinstance(error, HTTPException) and isinstance(error.__cause__, Refusal):
        return error.__cause__  # FastAPI wraps whatever reading a JSON body raises.
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException):
        return Refusal(error.status_code, f"{error.detail.rstrip('.')}.")
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return Refusal(422, f"{'.'.join(map(str, first['loc']))}: {first['msg']}.")
    if isinstance(error, ClientDisconnect):
        return Refusal(400, "The caller left before the body was whole.")
    if isinstance(error, Sip17Error):
        return Refusal(409, str(error))
    if damage and isinstance(error, sqlite3.Error):
        return Refusal(507, f"Nothing was saved: {damage}.")
    return Refusal(507, f"Nothing was saved ({error}); free some space on the station's disk.")
