"""What `roadie serve` prints once it is listening."""

from adapters.demo import DEMO_MODEL, DEMO_PROVIDER
from gateway.routing import Router

_FIRST_KEY = """
This is your first API key. It is shown once, and only its hash is stored:

    {key}

Try it:

    curl -N {address}/v1/chat -H 'Authorization: Bearer {key}' -H 'Content-Type: application/json' -d '{body}'
"""
_BODY = '{"model": "%s/%s", "stream": true, "messages": [{"role": "user", "content": "Hello from Roadie"}]}'


def welcome(url: str, router: Router, first_key: str | None) -> str:
    found = [name for name in router.providers if name != DEMO_PROVIDER]
    lines = [
        f"Roadie is listening on {url}",
        f"Providers: {', '.join(found)}"
        if found
        else "Providers: none found. Set OPENAI_API_KEY, ANTHROPIC_API_KEY or another provider's key, and start again.",
        f"{DEMO_PROVIDER}/{DEMO_MODEL} repeats your message and needs no account.",
    ]
    if url.startswith("http"):
        lines.append(f"The console is at {url}/console")
    if first_key is None:
        lines.append("`roadie keys create NAME` makes an API key.")
    else:
        socket_path = url.removeprefix("unix:")
        address = url if socket_path == url else f"--unix-socket {socket_path} http://localhost"
        lines.append(_FIRST_KEY.format(key=first_key, address=address, body=_BODY % (DEMO_PROVIDER, DEMO_MODEL)))
    return "\n".join(lines)
