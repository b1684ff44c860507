"""The FastAPI application: the routes and the pages, behind their guard."""

import importlib.resources
from concurrent.futures import Executor
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel
from starlette.types import ASGIApp, Scope

from sip17_line.station.core.errors import Missing
from sip17_line.station.core.settings import MB, Controls
from sip17_line.station.outputs import prometheus
from sip17_line.station.web import guard, replies, schemas
from sip17_line.station.web.access import Access
from sip17_line.station.web.routes import classes, decisions, models, review, state, teach
from sip17_line.station.web.station import Station

_PAGES = importlib.resources.files("sip17_line.station.web") / "pages"
# Not `mimetypes`, which on Windows often calls a script text/plain.
_KINDS = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_REFUSALS = {
    400: "The body is malformed.",
    401: "The token is missing or wrong.",
    403: "The request comes from another site's page, or an operator's token does not allow it.",
    404: "There is no such thing.",
    408: "The body stalled, or came too slowly.",
    409: "The station's state does not allow it.",
    413: "The body is too large.",
    422: "The image or a value is not usable.",
    503: "The station is overloaded. Try again after `Retry-After` seconds.",
    507: "The disk is full, or the store is damaged.",
}
_TEXT: replies.Described = {200: {"content": {"text/plain": {"schema": {"type": "string"}}}}}
_YEAR = 365 * 24 * 3600


class Login(BaseModel):
    """The station's token, or an operator's."""

    token: str


def build(station: Station, access: Access, deciders: Executor, demo: Controls | None) -> ASGIApp:
    """Returns the application. `deciders` are the threads that run the model on sent images."""
    line = station.line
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
    metrics = prometheus.Metrics(line, station.store.counts, station.status)
    app.include_router(decisions.router(station, deciders))
    app.include_router(state.router(station, demo))
    for module in (review, classes, models, teach):
        app.include_router(module.router(station))

    @app.get("/metrics", response_class=Response, responses=_TEXT, tags=["station"])
    def scrape() -> Response:
        """Returns the metrics for Prometheus."""
        return Response(metrics.text(), media_type=prometheus.CONTENT_TYPE)

    @app.post("/v1/session", status_code=204, tags=["station"])
    def log_in(login: Login, response: Response) -> None:
        """Trades a token for a cookie, which the pages use."""
        if cookie := access.cookie(login.token):
            response.set_cookie(*cookie, _YEAR, httponly=True, samesite="strict")

    _add_pages(app)
    _describe_token(app, required=line.settings.token is not None)

    def refuse(scope: Scope, error: Exception) -> Response:
        refusal = replies.refusal(error)
        is_stranger = refusal.status in (401, 403)
        if guard.is_frame(scope) and not is_stranger:
            line.turn_away(str(refusal), is_late=refusal.status in (408, 503))
        metrics.refusals.labels(refusal.status).inc()
        return refusal.response()

    async def handle(request: Request, error: Exception) -> Response:
        return refuse(request.scope, error)

    for kind in replies.FORESEEN:
        app.add_exception_handler(kind, handle)
    return guard.Guard(app, access, line.settings.max_image_mb * MB, refuse)


def _add_pages(app: FastAPI) -> None:
    pages = {file.name: file.read_bytes() for file in _PAGES.iterdir()}

    @app.get("/pages/{name}", include_in_schema=False)
    async def page(name: str) -> Response:
        if name not in pages:
            raise Missing("There is no such page.")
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
