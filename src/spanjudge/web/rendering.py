"""The Jinja environment, and `render`, which turns a template into a response."""

from http import HTTPStatus

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from spanjudge.features.time_ranges import viewer_zone
from spanjudge.store.preconditions import entity_tag
from spanjudge.web.assets import static_url
from spanjudge.web.formats import FILTERS
from spanjudge.web.urls import api_url, page_url, target_url

templates = Environment(
    loader=PackageLoader("spanjudge.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals.update(
    api_url=api_url,
    entity_tag=entity_tag,
    page_url=page_url,
    static_url=static_url,
    target_url=target_url,
    viewer_zone=viewer_zone.get,
)
templates.filters.update(FILTERS)


def render(
    request: Request, template: str, /, *, status: int = HTTPStatus.OK, **context: object
) -> HTMLResponse:
    page = templates.get_template(template).render(request=request, **context)
    # JSON in a span may hold half of a surrogate pair.
    return HTMLResponse(page.encode(errors="replace"), status, {"Cache-Control": "no-store"})
