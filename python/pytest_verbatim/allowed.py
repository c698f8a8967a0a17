"""The hosts that a test may reach for real."""

import ipaddress
from dataclasses import dataclass
from fnmatch import fnmatchcase


def is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def is_loopback(host: str) -> bool:
    return host == "localhost" or (is_address(host) and ipaddress.ip_address(host).is_loopback)


def authority(host: str, port: int | None) -> str:
    name = f"[{host}]" if ":" in host else host
    return name if port is None else f"{name}:{port}"


def _split(pattern: str) -> tuple[str, int | None]:
    host, _, port = pattern.rpartition(":")
    if is_address(pattern) or not (host and port.isdecimal()):
        return pattern.strip("[]").lower(), None
    return host.strip("[]").lower(), int(port)


@dataclass(frozen=True)
class Allowed:
    """Each pattern is `HOST`, `HOST:PORT` or the path of a Unix socket, with `*` for any text."""

    patterns: tuple[str, ...]

    def has_host(self, host: str, port: int | None) -> bool:
        """Whether the host is allowed at this port, or at any if the port is None."""
        host = host.lower().rstrip(".")
        return any(
            (fnmatchcase(host, name) or (name == "localhost" and is_loopback(host)))
            and (port is None or allowed_port in (None, port))
            for name, allowed_port in map(_split, self.patterns)
        )

    def has_path(self, path: str) -> bool:
        return any(fnmatchcase(path, pattern) for pattern in self.patterns)

    def as_no_proxy(self) -> str:
        entries = []
        for name, port in (_split(pattern) for pattern in self.patterns if "/" not in pattern):
            for host in ["localhost", "127.0.0.1", "::1"] if name == "localhost" else [name.removeprefix("*.")]:
                entries.append(host if port is None else authority(host, port))
        return ",".join(entries)
