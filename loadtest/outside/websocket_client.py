"""The testbed's `/ws` as Python's websockets sees it. Arguments: the URL, and a CA file for wss."""

import ssl
import sys
from collections.abc import Callable, Iterator

from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import ClientConnection, connect
from websockets.typing import Origin

LIMIT = 1 << 20


def opened(origin: str | None = None) -> ClientConnection:
    trust = ssl.create_default_context(cafile=sys.argv[2]) if len(sys.argv) > 2 else None
    page = Origin(origin) if origin else None
    return connect(sys.argv[1], ssl=trust, origin=page, max_size=None, proxy=None)


def expect(what: str, seen: object, right: object) -> None:
    if seen != right:
        sys.exit(f"{what}: got {seen!r:.200}, and not {right!r:.200}")
    print(f"ok: {what}")


def closing_code(send: Callable[[ClientConnection], None]) -> int | None:
    with opened() as socket:
        try:
            send(socket)
            socket.recv(timeout=10)
        except ConnectionClosed as closed:
            return closed.rcvd.code if closed.rcvd else None
    return None


def echoes() -> None:
    with opened() as socket:
        for length in (0, 1, 125, 126, 65_535, 65_536, LIMIT):
            messages: list[str | bytes] = ["é" * (length // 2), bytes(length)]
            for message in messages:
                socket.send(message)
                expect(f"{length} bytes as {type(message).__name__}", socket.recv(10), message)

        def fragments() -> Iterator[str]:
            yield "one "
            expect("a ping between fragments", socket.ping(b"amid").wait(10), True)
            socket.pong(b"unasked")
            yield ""
            yield "two"

        socket.send(fragments())
        expect("fragments", socket.recv(10), "one two")


def closes() -> None:
    expect("invalid UTF-8", closing_code(lambda it: it.send(b"\xc3\x28", text=True)), 1007)
    expect("an oversize frame", closing_code(lambda it: it.send(bytes(LIMIT + 1))), 1009)
    expect("oversize fragments", closing_code(lambda it: it.send([bytes(LIMIT), b"x"])), 1009)
    for code in (1000, 1001, 3000, 4999):
        with opened() as socket:
            socket.close(code, "adieu")
            expect(f"close {code}", (socket.close_code, socket.close_reason), (code, "adieu"))


def status_from(origin: str) -> int:
    try:
        with opened(origin):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


echoes()
closes()
expect("another site's page", status_from("https://elsewhere.example"), 403)
