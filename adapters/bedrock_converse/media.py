"""Builds Bedrock's embeddings and image requests. Converse has neither, so each family's own body goes to `invoke`."""

from typing import Any

from adapters.content import texts_of
from adapters.endpoint import Endpoint, path_segment, present
from adapters.errors import UnsupportedError
from adapters.options import Option, one_of, place
from adapters.pictures import refuse_urls, sides_of
from adapters.protocol import Call
from adapters.request import EmbeddingsRequest, ImageRequest

EMBEDDINGS_OPTIONS = {"normalize": Option(bool), "input_type": Option(str), "truncate": Option(str)}
IMAGES_OPTIONS = {
    "seed": Option(int, "imageGenerationConfig.seed"),
    "cfg_scale": Option(float, "imageGenerationConfig.cfgScale"),
    "negative_prompt": Option(str, "textToImageParams.negativeText"),
}

_quality = one_of({"auto": None, "standard": "standard", "premium": "premium"})


def embeddings(endpoint: Endpoint, request: EmbeddingsRequest, model: str, options: dict[str, Any]) -> Call:
    texts = texts_of(request)
    if "cohere." in model:
        body = present(texts=texts, input_type="search_document", output_dimension=request.dimensions)
    elif "titan-embed" not in model:
        raise UnsupportedError("On Bedrock, embeddings come from Titan and Cohere models.", "model")
    elif len(texts) > 1:
        raise UnsupportedError("Titan embeds one text in a request.", "input")
    else:
        body = present(inputText=texts[0], dimensions=request.dimensions)
    return _invoke(endpoint, model, body | options)


def images(endpoint: Endpoint, request: ImageRequest, model: str, options: dict[str, Any]) -> Call:
    if "amazon." not in model:
        raise UnsupportedError("On Bedrock, images come from Nova Canvas and Titan models.", "model")
    refuse_urls(request)
    try:
        config = present(numberOfImages=request.n or 1, quality=_quality(request.quality or "auto"))
    except ValueError as error:
        raise UnsupportedError(f"`quality` cannot be used: {error}.", "quality") from None
    config |= zip(("width", "height"), sides_of(request) or (), strict=False)
    body = {"taskType": "TEXT_IMAGE", "textToImageParams": {"text": request.prompt}, "imageGenerationConfig": config}
    return _invoke(endpoint, model, place(options, body))


def _invoke(endpoint: Endpoint, model: str, body: dict[str, Any]) -> Call:
    return endpoint.post(f"/model/{path_segment(model)}/invoke", body)
