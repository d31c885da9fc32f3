"""The pages: Jinja templates over the same application code as the API.

To add a page, write a module with a function `things_pages(context) -> APIRouter` whose routes
return `render(request, "things.html", ...)`, and call it in `app.create_site`. In a route's
path, write a name or an id as `{name:text}`, and link to it with `urls.page_url`. The template
extends `base.html` (`in_project.html` within a project), builds on the macros in `ui.html` and
the classes in `static/app.css`, and has no inline script or style. Scripts are ES modules in
`static/`: `api.js` calls the API, and `live.js` keeps parts of a page current.
"""

from spanjudge.web.app import create_site

__all__ = ["create_site"]
