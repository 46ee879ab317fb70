"""Selecting the proxy for a URL from HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY."""

import ipaddress
import socket
import urllib.request
from contextlib import suppress

import httpx

from label_triage.errors import TriageError


def select_proxy(url: httpx.URL) -> str | None:
    """Return the URL of the proxy for `url`, or None for a direct connection.

    A loopback host is never proxied: the proxy would receive its credentials, and connect to its own loopback.
    """
    variables = urllib.request.getproxies_environment()
    proxy = variables.get(url.scheme) or variables.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    if _is_in_networks(url.host, variables.get("no", "").split(",")) or _is_loopback(url):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    with suppress(httpx.InvalidURL):
        if httpx.URL(proxy).scheme in ("http", "https"):
            return proxy
    # The message omits the proxy URL, since it may contain a password.
    raise TriageError(
        f"The proxy for {url.host} is not an http:// or https:// URL: "
        f"correct {url.scheme.upper()}_PROXY, or add the host to NO_PROXY."
    )


def _is_in_networks(host: str, entries: list[str]) -> bool:
    """Return whether `host` is an IP address within one of the CIDR `entries`, which urllib does not match."""
    for entry in entries:
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False


def _is_loopback(url: httpx.URL) -> bool:
    try:
        records = socket.getaddrinfo(url.raw_host, None, type=socket.SOCK_STREAM)
    except socket.gaierror:  # behind a proxy, external names often have no local DNS record
        return False
    addresses = [ipaddress.ip_address(record[4][0]) for record in records]
    return any(address.is_loopback or address.is_unspecified for address in addresses)
