"""The web server, on a thread of its own."""

import asyncio
import hmac
import ipaddress
import socket
import threading
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from shoalrt.errors import InputError, OutputError
from shoalrt.serve.board import Board

TOKEN_VARIABLE = "SHOALRT_TOKEN"
SHORTEST_TOKEN = 12
ASSETS = {"/": ("page.html", "text/html"), "/page.js": ("page.js", "text/javascript")}
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:; "
    "style-src 'unsafe-inline'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


@contextmanager
def serving(board: Board, host: str, port: int, token: str) -> Iterator[str]:
    """Yields the page's URL. With a `token`, every request needs it as its password."""
    if (token or not is_loopback(host)) and len(token) < SHORTEST_TOKEN:
        raise InputError(
            f"Serving on {host} needs a token. Set {TOKEN_VARIABLE} to a secret of at least "
            f"{SHORTEST_TOKEN} characters, and give it to the browser as the password."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise OutputError(f"Cannot serve: {error.strerror}. Choose another --listen.") from error
    loop = asyncio.new_event_loop()
    runner = web.AppRunner(_application(board, token), access_log=None, shutdown_timeout=0.05)
    thread = threading.Thread(target=loop.run_forever, name="shoalrt-serve", daemon=True)
    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(runner.setup(), loop).result()
        asyncio.run_coroutine_threadsafe(web.SockSite(runner, listener).start(), loop).result()
        yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def _application(board: Board, token: str) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if token and not hmac.compare_digest(_password(request), token.encode()):
            challenge = {"WWW-Authenticate": 'Basic realm="shoalrt", charset="UTF-8"'}
            raise web.HTTPUnauthorized(headers=challenge, text="The password is the token.")
        # Another site could point its own name at this machine, and then read the page as its own.
        if not token and not is_loopback(request.url.host or ""):
            raise web.HTTPForbidden(text="Open this page as localhost or 127.0.0.1.")
        response = await handler(request)
        response.headers.update(HEADERS)
        return response

    async def asset(request: web.Request) -> web.Response:
        name, kind = ASSETS[request.path]
        return web.Response(body=(files(__package__) / name).read_bytes(), content_type=kind)

    async def state(_: web.Request) -> web.Response:
        return web.json_response(board.state())

    async def picture(_: web.Request) -> web.Response:
        body = board.picture()
        return web.Response(body=body, status=200 if body else 204, content_type="image/jpeg")

    application = web.Application(middlewares=[guard])
    application.add_routes(web.get(path, asset) for path in ASSETS)
    application.add_routes([web.get("/state.json", state), web.get("/frame.jpg", picture)])
    return application


def _password(request: web.Request) -> bytes:
    """aiohttp has deprecated `BasicAuth`, and has no other decoder."""
    with suppress(ValueError):
        encoded = request.headers.get("Authorization", "").removeprefix("Basic ")
        return b64decode(encoded).partition(b":")[2]
    return b""
