"""The asyncio client: sends an `Ask`, behaves as it says, and writes down what came back."""

import asyncio
from contextlib import suppress
from io import BytesIO

import aiohttp

from tests.load.bounds import loopback
from tests.load.script import PATHS, body_of
from tests.load.transcript import Transcript

REQUEST_LIMIT_S = 120
_CONNECTION_ERRORS = (aiohttp.ClientError, OSError)


class Client:
    """`keys` has the secret for each `Ask.key`. With `whole_url`, every request goes to `url` itself."""

    def __init__(self, url, keys=None, *, headers=None, whole_url=False):
        self._url, self._keys, self._headers, self._whole_url = loopback(url), keys or {}, headers or {}, whole_url

    async def __aenter__(self):
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            timeout=aiohttp.ClientTimeout(total=REQUEST_LIMIT_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"accept-encoding": "identity", **self._headers},
        )
        return self

    async def __aexit__(self, *_):
        await self._session.close()

    def _request(self, method, path, key, headers=None, **options):
        headers = (headers or {}) | ({"authorization": f"Bearer {self._keys[key]}"} if self._keys else {})
        url = self._url if self._whole_url else self._url + path
        return self._session.request(method, url, headers=headers, allow_redirects=False, **options)

    async def call(self, method, path, key="test", /, **params):
        """A JSON reply, or `None` if the gateway could not give it."""
        with suppress(*_CONNECTION_ERRORS):
            async with self._request(method, path, key, params=params) as response:
                return await response.json() if response.status == 200 else None

    async def cancel(self, transcript):
        path = f"/v1/requests/{transcript.request_id}/cancel"
        transcript.cancel_receipt = await self.call("POST", path, transcript.ask.key)

    async def ask(self, ask):
        return await self.record(Transcript(ask))

    async def record(self, transcript, on_output=None):
        """Cancelling this closes the connection, as a client that leaves does."""
        try:
            async with asyncio.timeout(transcript.ask.leave_after_s) as patience:
                await self._read(transcript, on_output)
        except _CONNECTION_ERRORS as error:
            if not patience.expired():
                transcript.failure = type(error).__name__
        return transcript

    async def _read(self, transcript, on_output):
        ask, may_cancel = transcript.ask, True
        body = body_of(ask)
        data = body if len(body) < 2**20 else BytesIO(body)
        async with self._request("POST", PATHS[ask.interface], ask.key, ask.headers(), data=data) as response:
            transcript.begin(response.status, response.headers)
            async for data in response.content.iter_any():
                transcript.feed(data)
                if on_output and transcript.arrived_at:
                    on_output()
                if transcript.has_read(ask.leave_after_deltas):
                    response.close()
                    return
                if may_cancel and transcript.has_read(ask.cancel_after_deltas):
                    may_cancel = False
                    await self.cancel(transcript)
            transcript.end()
