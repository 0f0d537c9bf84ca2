"""Reads an image request for providers whose fields differ from OpenAI's."""

import re

from adapters.errors import UnsupportedError
from adapters.request import ImageRequest


def sides_of(request: ImageRequest) -> tuple[int, int] | None:
    """Width and height, unless they are left to the provider."""
    if request.size in (None, "auto"):
        return None
    if match := re.fullmatch(r"([1-9][0-9]{1,4})x([1-9][0-9]{1,4})", request.size or ""):
        return int(match[1]), int(match[2])
    raise UnsupportedError("`size` must be a width and a height, such as 1024x1024.", "size")


def refuse_urls(request: ImageRequest) -> None:
    if request.response_format == "url":
        raise UnsupportedError("This model gives its images only as `b64_json`.", "response_format")


def refuse_extras(request: ImageRequest, *, several: bool) -> None:
    """For a model with one quality and no URLs."""
    refuse_urls(request)
    if request.quality not in (None, "auto", "standard"):
        raise UnsupportedError("This model has only the standard `quality`.", "quality")
    if not several and request.n not in (None, 1):
        raise UnsupportedError("This model makes one image in a request.", "n")
