"""The console's three files."""

from importlib.resources import files

from aiohttp import web

from ...local.http import not_found

_FILES = {
    "/": ("index.html", "text/html"),
    "/console.css": ("console.css", "text/css"),
    "/console.js": ("console.js", "text/javascript"),
}
_HEADERS = {
    # Nothing from elsewhere, no markup made from text, and no framing by another site.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


async def serve_page(request: web.BaseRequest) -> web.StreamResponse:
    if request.method != "GET" or request.path not in _FILES:
        return await not_found(request)
    name, content_type = _FILES[request.path]
    text = (files(__package__) / name).read_text("utf-8")
    return web.Response(text=text, content_type=content_type, headers=_HEADERS)
