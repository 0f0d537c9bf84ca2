"""Builds OpenAI's embeddings and image requests, which go with both of its chat protocols."""

from typing import Any

from adapters.endpoint import Endpoint, present
from adapters.options import Option
from adapters.pictures import refuse_urls, sides_of
from adapters.protocol import Call
from adapters.request import EmbeddingsRequest, ImageRequest

EMBEDDINGS_OPTIONS = {"user": Option(str), "input_type": Option(str)}
IMAGES_OPTIONS = {
    "user": Option(str),
    "background": Option(str),
    "moderation": Option(str),
    "output_format": Option(str),
    "output_compression": Option(int),
    "style": Option(str),
    "aspect_ratio": Option(str),
    "negative_prompt": Option(str),
    "seed": Option(int),
}


def embeddings(endpoint: Endpoint, request: EmbeddingsRequest, model: str, options: dict[str, Any]) -> Call:
    encoding = request.encoding_format if endpoint.vendor.base64_vectors else None
    body = present(model=model, input=request.input, dimensions=request.dimensions, encoding_format=encoding)
    return endpoint.post("/embeddings", body | options)


def images(endpoint: Endpoint, request: ImageRequest, model: str, options: dict[str, Any]) -> Call:
    body = present(model=model, prompt=request.prompt, n=request.n, size=request.size, quality=request.quality)
    if "gpt-image" in model:  # it refuses the field
        refuse_urls(request)
    elif request.response_format:
        body["response_format"] = request.response_format
    if endpoint.vendor.image_sides:
        body.pop("size", None)
        body |= zip(("width", "height"), sides_of(request) or (), strict=False)
        if request.response_format == "b64_json":
            body["response_format"] = "base64"
    return endpoint.post("/images/generations", body | options)
