"""Who may use the server: whoever has its key or, if it has none, this machine's own programs."""

import hmac
import ipaddress
import re
import socket
from urllib.parse import unquote

from starlette.datastructures import Headers

from asr.errors import AsrError
from asr.server.errors import ApiError

# A browser cannot set a WebSocket's headers, so OpenAI takes the key as a subprotocol too.
KEY_PROTOCOL = "openai-insecure-api-key."


def listen(host: str, port: int, api_key: str | None) -> socket.socket:
    """A listening socket. Without a key, only one that other machines cannot reach."""
    if api_key is not None and not re.fullmatch("[!-~]+", api_key):
        raise AsrError("the API key must be one or more ASCII characters, with no spaces")
    if not 0 <= port <= 65535:
        raise AsrError(f"port must be from 0 to 65535, not {port}")
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4, if it has both
        if api_key is None and not _is_loopback(str(address[0])):
            raise AsrError(
                f"other machines can reach {host}, so it needs a key: "
                "set ASR_API_KEY or give --api-key"
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise AsrError(f"cannot listen on {host}, port {port}: {cause}") from error
    # Connections inherit this. Otherwise a response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def check_access(headers: Headers, api_key: str | None) -> None:
    if api_key is None:
        _check_is_local(headers)
        return
    scheme, _, given = headers.get("authorization", "").partition(" ")
    keys = [given.strip()] if scheme.lower() == "bearer" else []
    protocols = ",".join(headers.getlist("sec-websocket-protocol"))
    if offered := re.search(rf"{re.escape(KEY_PROTOCOL)}([^\s,]+)", protocols):
        keys.append(unquote(offered[1]))
    if not any(hmac.compare_digest(key.encode(), api_key.encode()) for key in keys):
        raise ApiError(
            401,
            "invalid_api_key",
            "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'",
            headers={"WWW-Authenticate": "Bearer"},
        )


def _check_is_local(headers: Headers) -> None:
    """Any web page can have a browser post here, or point its own domain at this machine."""
    host = headers.get("host", "").lower()
    name = re.sub(r":\d+$", "", host).strip("[]")
    if name != "localhost" and not _is_loopback(name):
        message = "without an API key, this server answers only as localhost or a loopback address"
        raise ApiError(403, "host_not_allowed", message)
    if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
        raise ApiError(403, "origin_not_allowed", "pages of other sites may not use this server")


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False
