"""The providers, as the rest of the gateway sees them: the same few calls, whatever the protocol."""

import logging
from collections.abc import Mapping

from msgspec.structs import replace

from adapters import refusals
from adapters.content import content_permissions
from adapters.credentials import signer_for
from adapters.effort import goes_without_saying
from adapters.endpoint import Endpoint
from adapters.errors import ProviderError, UnsupportedError
from adapters.events import Answer
from adapters.items import EmbeddingsDecoder, ImagesDecoder
from adapters.options import chosen_options, model_permissions, option_permissions
from adapters.protocol import Call, Decoder
from adapters.protocol_table import PROTOCOLS
from adapters.redaction import Redactor
from adapters.request import ChatRequest, EmbeddingsRequest, ImageRequest, Operation, Permission, Request
from adapters.settings import ProviderSettings, is_announced, resolve
from adapters.target import Target
from adapters.vendors import VENDORS

__all__ = ["Provider", "ProviderSettings", "load_providers"]

log = logging.getLogger("roadie")

_OPERATIONS: dict[type, Operation] = {ChatRequest: "chat", EmbeddingsRequest: "embeddings", ImageRequest: "images"}
_ID_HEADERS = (
    "x-request-id",
    "request-id",
    "x-amzn-requestid",
    "x-generation-id",
    "mistral-correlation-id",
    "apim-request-id",
)


class Provider:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.name = endpoint.name
        self._protocol = PROTOCOLS[endpoint.protocol]
        self.operations = endpoint.vendor.operations.intersection(self._protocol.options)
        self._signer = signer_for(endpoint)
        self.needs_signing = self._signer is not None
        self._redactor = Redactor(endpoint.secrets)

    def target(self, model: str) -> Target:
        return Target(f"{self.name}/{model}", self.name, model, self.endpoint.vendor_name, self.endpoint.vendor.free)

    def permissions(self, request: Request) -> frozenset[Permission]:
        """What a key needs to send this request here. Raises `UnsupportedError` for a bad option under our name."""
        needed = model_permissions(request.model, self.name)
        if request.provider_options:
            allowed = self._protocol.options.get(_OPERATIONS[type(request)], {})
            needed |= option_permissions(request.provider_options, self.name, allowed)
        if isinstance(request, ChatRequest):
            needed |= content_permissions(request.messages, self.endpoint.protocol)
        return needed

    def prepare(self, request: Request, model: str, max_output_tokens: int | None) -> Call:
        """Raises `UnsupportedError` if this provider cannot do all that the request asks."""
        operation, protocol = _OPERATIONS[type(request)], self._protocol
        if operation not in self.operations:
            raise UnsupportedError(f"The provider {self.name} does not serve {operation}.", "model")
        given = request.provider_options
        options = (
            chosen_options(given, self.name, protocol.options[operation], self.endpoint.vendor.lacks) if given else {}
        )
        try:
            if isinstance(request, ChatRequest):
                if request.reasoning and goes_without_saying(request.reasoning, model):
                    request = replace(request, reasoning=None)
                return protocol.chat(self.endpoint, request, model, max_output_tokens, options)
            if isinstance(request, EmbeddingsRequest):
                assert protocol.embeddings
                return protocol.embeddings(self.endpoint, request, model, options)
            assert protocol.images
            return protocol.images(self.endpoint, request, model, options)
        except RecursionError:
            raise UnsupportedError("The request is nested too deeply.") from None

    async def sign(self, call: Call) -> None:
        """Add cloud credentials to the call's headers. Raises an `unreachable` `ProviderError` without any."""
        if self._signer:
            await self._signer.sign(call)

    def decoder(self, request: Request, answer: Answer, headers: Mapping[str, str]) -> Decoder:
        """For the body of a 200. Header names are in lower case."""
        for name in _ID_HEADERS:
            if request_id := headers.get(name):
                answer.request_id = request_id[:256]
                break
        if isinstance(request, ChatRequest):
            return self._protocol.decoder(answer, self.name)
        if isinstance(request, EmbeddingsRequest):
            return EmbeddingsDecoder(answer, request, headers)
        return ImagesDecoder(answer)

    def refusal(self, status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
        """For any status but 200."""
        return refusals.from_response(status, headers, body)

    def redact(self, text: str) -> str:
        """The provider's words as one short line, without our key or account."""
        return self._redactor.redact(text)

    def probe(self) -> Call | None:
        """A free GET that succeeds if the credentials are good. It is signed like any other call."""
        url = self._protocol.probe_url(self.endpoint)
        return Call(url, list(self.endpoint.headers), b"", "GET") if url else None


def load_providers(settings: Mapping[str, ProviderSettings], env: Mapping[str, str]) -> dict[str, Provider]:
    """The configured providers, and each known vendor whose usual variable is set."""
    providers = {}
    for name, entry in settings.items():
        try:
            providers[name] = Provider(resolve(name, entry, env))
        except ValueError as error:
            raise ValueError(f"providers.{name}: {error}") from None
    for name in VENDORS:
        if name not in providers and is_announced(name, env):
            try:
                providers[name] = Provider(resolve(name, ProviderSettings(), env))
            except ValueError as error:  # the variable may be there for another program
                log.warning("The provider %s is left out: %s", name, error)
    return providers
