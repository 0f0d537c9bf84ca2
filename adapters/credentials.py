"""Cloud credentials, from AWS's and Google's own libraries. Both block, so they run on a thread."""

from abc import ABC, abstractmethod
from typing import Any

import trio

from adapters.endpoint import Endpoint
from adapters.errors import ProviderError
from adapters.protocol import Call


class Signer(ABC):
    cloud: str

    def __init__(self) -> None:
        self._credentials: Any = None
        # A credential service that hangs must not take the threads that DNS also needs.
        self._threads = trio.CapacityLimiter(1)

    async def sign(self, call: Call) -> None:
        try:
            added = await trio.to_thread.run_sync(self._headers, call, abandon_on_cancel=True, limiter=self._threads)
        except Exception as error:  # each library and credential source has its own family
            message = f"No usable {self.cloud} credentials ({type(error).__name__})."
            raise ProviderError("unreachable", "target", message) from error
        fresh = {name.lower().encode(): value.encode() for name, value in added.items()}
        call.headers = list((dict(call.headers) | fresh).items())

    @abstractmethod
    def _headers(self, call: Call) -> dict[str, str]: ...


class AwsSigner(Signer):
    cloud = "AWS"

    def __init__(self, region: str) -> None:
        super().__init__()
        self._region = region

    def _headers(self, call: Call) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import NoCredentialsError
        from botocore.session import Session

        self._credentials = self._credentials or Session().get_credentials()
        if self._credentials is None:
            raise NoCredentialsError
        headers = {name.decode(): value.decode() for name, value in call.headers}
        request = AWSRequest(call.method, call.url, headers, call.body)
        SigV4Auth(self._credentials.get_frozen_credentials(), "bedrock", self._region).add_auth(request)
        return dict(request.headers)


class GoogleSigner(Signer):
    cloud = "Google"

    def _headers(self, call: Call) -> dict[str, str]:
        import google.auth
        from google.auth.transport.requests import Request

        if self._credentials is None:
            self._credentials, _ = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
        if not self._credentials.valid:
            self._credentials.refresh(Request())
        headers: dict[str, str] = {}
        self._credentials.apply(headers)
        return headers


def signer_for(endpoint: Endpoint) -> Signer | None:
    if endpoint.cloud == "aws":
        return AwsSigner(endpoint.region)
    return GoogleSigner() if endpoint.cloud == "google" else None
