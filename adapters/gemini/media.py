"""Builds Google's embeddings and image requests."""

import math
import re
from typing import Any

from adapters.content import texts_of
from adapters.endpoint import Endpoint, present
from adapters.errors import UnsupportedError
from adapters.gemini.request import model_path
from adapters.options import Option
from adapters.pictures import refuse_extras, sides_of
from adapters.protocol import Call
from adapters.request import EmbeddingsRequest, ImageRequest

EMBEDDINGS_OPTIONS = {"task_type": Option(str, "taskType"), "title": Option(str)}
IMAGES_OPTIONS = {"person_generation": Option(str, "personGeneration")}

_RATIOS = {"1:1", "2:3", "3:2", "3:4", "4:3", "4:5", "5:4", "9:16", "16:9"}


def embeddings(endpoint: Endpoint, request: EmbeddingsRequest, model: str, options: dict[str, Any]) -> Call:
    texts, path = texts_of(request), model_path(model)
    size = present(outputDimensionality=request.dimensions)
    if "/publishers/" not in endpoint.base_url:
        requests = [{"model": path[1:], "content": {"parts": [{"text": text}]}, **size, **options} for text in texts]
        return endpoint.post(f"{path}:batchEmbedContents", {"requests": requests})
    if re.search(r"gemini-embedding-(?!001)", model):  # Vertex has no `predict` for these
        if len(texts) > 1:
            raise UnsupportedError("On Vertex this model embeds one text in a request.", "input")
        body = {"content": {"parts": [{"text": texts[0]}]}, "embedContentConfig": size | options}
        return endpoint.post(f"{path}:embedContent", body)
    about = present(task_type=options.get("taskType"), title=options.get("title"))
    instances = [{"content": text, **about} for text in texts]
    return endpoint.post(f"{path}:predict", present(instances=instances, parameters=size or None))


def images(endpoint: Endpoint, request: ImageRequest, model: str, options: dict[str, Any]) -> Call:
    imagen = "imagen" in model
    refuse_extras(request, several=imagen)
    config = present(aspectRatio=_aspect_ratio(request)) | options
    if imagen:
        parameters = {"sampleCount": request.n or 1, "includeRaiReason": True, **config}
        body = {"instances": [{"prompt": request.prompt}], "parameters": parameters}
        return endpoint.post(f"{model_path(model)}:predict", body)
    contents = [{"role": "user", "parts": [{"text": request.prompt}]}]
    generation = present(responseModalities=["IMAGE"], imageConfig=config or None)
    return endpoint.post(f"{model_path(model)}:generateContent", {"contents": contents, "generationConfig": generation})


def _aspect_ratio(request: ImageRequest) -> str | None:
    """Google takes a shape, and chooses the pixels."""
    if request.size in _RATIOS:
        return request.size
    if (sides := sides_of(request)) is None:
        return None
    ratio = ":".join(str(side // math.gcd(*sides)) for side in sides)
    if ratio not in _RATIOS:
        raise UnsupportedError(f"This provider takes a `size` in the ratios {', '.join(sorted(_RATIOS))}.", "size")
    return ratio
