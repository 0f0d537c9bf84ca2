"""What keeps the load tools on this machine, and finite."""

import argparse
from ipaddress import ip_address
from urllib.parse import urlsplit


def loopback(url):
    """Takes only a numeric loopback address, since a name could resolve to anything."""
    try:
        parts = urlsplit(url)
        if parts.scheme == "http" and "@" not in parts.netloc and ip_address(parts.hostname).is_loopback and parts.port:
            return url
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{url} is not a loopback address such as http://127.0.0.1:8080")


def between(least, most):
    """An option's type: a number of the same kind as `least`."""

    def number(text):
        if not least <= (value := type(least)(text)) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most}")
        return value

    return number
