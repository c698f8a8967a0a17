"""Jobs that use `wasi:http`, each with the address of a server."""

from collections.abc import Callable
from functools import partial

from componentize_py_types import Err, Ok
from wit_world.imports import outgoing_handler, streams, types

Pairs = list[tuple[str, bytes]]

# In nanoseconds. A short time-out is given only where what it waits for never comes.
SHORT = 50_000_000
LONG = 3600_000_000_000


def attempt(action: Callable[[], object]) -> object:
    try:
        return action()
    except Err as error:
        return type(error.value).__name__


def timeouts(connect: int = LONG, first_byte: int = LONG, between_bytes: int = LONG) -> types.RequestOptions:
    options = types.RequestOptions()
    options.set_connect_timeout(connect)
    options.set_first_byte_timeout(first_byte)
    options.set_between_bytes_timeout(between_bytes)
    return options


def new_request(address: str, path: str, headers: Pairs) -> types.OutgoingRequest:
    request = types.OutgoingRequest(types.Fields.from_list(headers))
    request.set_scheme(types.Scheme_Http())
    request.set_authority(address)
    request.set_path_with_query(path)
    return request


def wait(pending: types.FutureIncomingResponse) -> types.IncomingResponse:
    with pending.subscribe() as ready:
        ready.block()
    match pending.get():
        case Ok(Ok(response)):
            return response
        case Ok(Err(code)):
            raise Err(code)
        case other:
            raise RuntimeError(f"the response was ready, but is {other}")


def read_trailers(body: types.IncomingBody) -> object:
    pending = types.IncomingBody.finish(body)
    with pending.subscribe() as ready:
        ready.block()
    match pending.get():
        case Ok(Ok(trailers)):
            return [trailers and repr(trailers.entries()), repr(pending.get())]
        case other:
            return repr(other)


def read(response: types.IncomingResponse, most: int | None = None) -> object:
    """Reads the body to its end, or else `most` bytes of it, and then the trailers."""
    body = response.consume()
    content = b""
    ends: list[object] = []
    with body.stream() as stream:
        try:
            while most is None or len(content) < most:
                content += stream.blocking_read(4096 if most is None else 1)
        except Err as error:
            if isinstance(error.value, streams.StreamError_LastOperationFailed):
                ends.append(repr(types.http_error_code(error.value.value)))
            ends += [attempt(partial(stream.read, length)) for length in [1, 0]]
    return [response.status(), repr(response.headers().entries()), content.decode(), ends, read_trailers(body)]


def get(address: str, path: str, options: types.RequestOptions | None = None, most: int | None = None) -> object:
    return attempt(lambda: read(wait(outgoing_handler.handle(new_request(address, path, []), options)), most))


def post(address: str, headers: Pairs, content: bytes, trailers: Pairs) -> object:
    request = new_request(address, "/echo", headers)
    request.set_method(types.Method_Post())
    body = request.body()
    pending = outgoing_handler.handle(request, None)
    with body.write() as stream:
        written = attempt(lambda: stream.blocking_write_and_flush(content))
    finished = attempt(lambda: types.OutgoingBody.finish(body, types.Fields.from_list(trailers)))
    # wasmtime has begun to send a request whose body turns out to be wrong, and Verbatim never sends it.
    return [written, finished, finished or attempt(lambda: read(wait(pending)))]


def connections(address: str) -> object:
    return [get(address, "/sized") for _ in range(4)]


def connecting(address: str) -> object:
    return get(address, "/", timeouts(connect=SHORT))


def refused(address: str) -> object:
    return get(address, "/")


def waiting(address: str) -> object:
    return [
        get(address, "/silent", timeouts(first_byte=SHORT)),
        get(address, "/silent", timeouts(first_byte=0)),
        get(address, "/stalled", timeouts(between_bytes=SHORT)),
        get(address, "/stalled", timeouts(between_bytes=SHORT), most=0),
        get(address, "/sized", timeouts()),
    ]


def endings(address: str) -> object:
    paths = ["/empty", "/until-closed", "/short", "/cut", "/hang-up", "/garbage", "/continued"]
    return [*(get(address, path) for path in paths), get(address, "/cut", most=0)]


def trailers(address: str) -> object:
    fields = [("x-sum", b"1"), ("x-undeclared", b"2")]
    return [
        *(get(address, "/trailers", most=most) for most in [None, 1, 0]),
        get(address, "/long-trailers", most=1),
        post(address, [("te", b"trailers"), ("trailer", b"x-sum")], b"text", fields),
        post(address, [("trailer", b"x-sum")], b"", fields),
        post(address, [("trailer", b"x-sum"), ("content-length", b"4")], b"text", fields),
    ]


def headers(address: str) -> object:
    fields = types.Fields.from_list([("X-One", b"1"), ("X-Two", b"2"), ("x-one", b"3"), ("X-Last", b"4")])
    seen: list[object] = [repr(fields.entries()), repr(fields.get("X-ONE"))]
    changes: list[Callable[[], object]] = [
        lambda: fields.set("x-one", [b"5", b"6"]),
        lambda: fields.delete("X-One"),
        lambda: fields.append("Host", b"other"),
        lambda: fields.append("a b", b""),
        lambda: fields.append("a", b"\n"),
        lambda: fields.append("content-length", b"+4"),
        lambda: fields.append("content-length", b"04"),
        lambda: fields.append("content-length", b"4"),
    ]
    seen += [[attempt(change), repr(fields.entries())] for change in changes]
    bodiless = new_request(address, "/echo", [("content-length", b"4")])
    return [
        *seen,
        attempt(lambda: wait(outgoing_handler.handle(bodiless, None)).status()),
        *(
            post(address, [("X-Mixed-Case", b"A"), ("content-length", b"4")], text, [])
            for text in [b"text", b"too long"]
        ),
    ]


JOBS = [connections, connecting, refused, waiting, endings, trailers, headers]
