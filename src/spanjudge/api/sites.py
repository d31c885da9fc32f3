"""Did this request come from another site's page, or by a name that is not ours?"""

from starlette.datastructures import Headers

from spanjudge.config import Topology
from spanjudge.config.topology import is_loopback

_SET_BY_PROXIES = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
_ADVICE = "behind a proxy, set public_url in the topology"


def site_refusal(topology: Topology, method: str, headers: Headers, *, is_otlp: bool) -> str | None:
    host, origin = headers.get("host", "").lower(), headers.get("origin")
    public_url = topology.public_url
    is_foreign = origin not in (None, public_url, f"http://{host}", f"https://{host}")
    if is_foreign or _is_embedded_elsewhere(method, headers):
        return f"requests from another site's pages are refused; {_ADVICE}"
    if is_otlp and origin is None:
        return None  # Not a browser. An exporter in a container uses another name for us.
    if not is_loopback(topology.http.host):
        return None  # It has many names, and none is of use without a key.
    is_public = public_url and _name_of(host) == _name_of(public_url.partition("://")[2])
    if not is_public and not is_loopback(_name_of(host)):
        return f"spanjudge listens on loopback, so address it as localhost or 127.0.0.1; {_ADVICE}"
    if not public_url and any(name in headers for name in _SET_BY_PROXIES):
        return f"with no login, spanjudge answers only this machine; {_ADVICE}"
    return None


def _is_embedded_elsewhere(method: str, headers: Headers) -> bool:
    """An image or a script has no Origin. A link that someone follows is welcome."""
    is_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_link


def _name_of(host: str) -> str:
    return host if host.endswith("]") else host.rsplit(":", 1)[0]
