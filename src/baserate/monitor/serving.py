"""Running the server: where it may listen, and how it stops."""

import ipaddress
import signal
import socket
from collections.abc import Callable

from baserate.errors import InputError, needs_extra
from baserate.monitor.monitor import Monitor
from baserate.monitor.server import make_app
from baserate.monitor.watching import Watching
from baserate.text import quoted

with needs_extra("server", "The server"):
    import uvicorn

_SHORTEST_TOKEN = 8
_SECONDS_TO_FINISH = 10


def listen(host: str, port: int, token: str | None) -> socket.socket:
    try:
        is_loopback = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = False
    if token is None and not is_loopback:
        raise InputError(
            f"Others could reach {quoted(host)}, so it needs a bearer token. Set BASERATE_TOKEN."
        )
    if token is not None and (len(token) < _SHORTEST_TOKEN or token != token.strip()):
        raise InputError(
            f"The token must have at least {_SHORTEST_TOKEN} characters, and no space at its ends."
        )
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError, TypeError) as error:
        raise InputError(
            f"Cannot listen on {quoted(host)}, port {port}: {getattr(error, 'strerror', None) or error}."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(
    monitor: Monitor,
    listener: socket.socket,
    token: str | None,
    tell: Callable[[str], None],
    watching: Watching,
) -> None:
    if watching.options:  # A bad one should stop the start, and not fail every request.
        monitor.report(last="1h", interval=False, **watching.options)
    host, port = listener.getsockname()[:2]
    app = make_app(monitor, token, host, watching)
    server = uvicorn.Server(
        uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_FINISH)
    )
    # Uvicorn raises the signal again once it has finished, which would make a clean stop a failure.
    for stop in signal.SIGTERM, signal.SIGINT:
        signal.signal(stop, lambda *_: setattr(server, "should_exit", True))
    tell(f"Listening on http://{f'[{host}]' if ':' in host else host}:{port}")
    server.run([listener])
