"""`roadie-chat`: the answer goes to standard output as it arrives, and usage and cost to standard error."""

import argparse
import os
import sys

from roadie_client._sync_io import Stream
from roadie_client.client import Roadie
from roadie_client.errors import RoadieError
from roadie_client.events import ContentDelta
from roadie_client.replies import Cost, Usage

_NO_CONTROLS = dict.fromkeys({*range(0x20), *range(0x7F, 0xA0)} - {ord("\n"), ord("\t")})
"""A model's text must not drive the terminal."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="roadie-chat",
        description="Stream one answer from a Roadie gateway. The key is read from ROADIE_API_KEY.",
    )
    parser.add_argument("prompt", nargs="*", help="default: standard input")
    parser.add_argument("-m", "--model", default=os.environ.get("ROADIE_MODEL"), help="default: ROADIE_MODEL")
    parser.add_argument("-s", "--system", help="a system prompt")
    parser.add_argument("--base-url", help="default: ROADIE_BASE_URL, then http://127.0.0.1:8080")
    parser.add_argument("--max-output-tokens", type=int, metavar="N")
    parser.add_argument("--timeout-ms", type=int, metavar="N")
    return parser


def _note(line: str) -> None:
    print(line.translate(_NO_CONTROLS), file=sys.stderr)


def _bill(usage: Usage, cost: Cost | None) -> str:
    price = f"${cost.estimated_usd:.9f}".rstrip("0").rstrip(".") if cost else "no known price"
    source = " (estimated)" if usage.source == "estimated" else ""
    return f"{usage.input_tokens} in, {usage.output_tokens} out{source}, {price}"


def _show(stream: Stream) -> int:
    on_terminal = sys.stdout.isatty()
    try:
        try:
            for event in stream:
                if isinstance(event, ContentDelta):
                    print(event.delta.translate(_NO_CONTROLS) if on_terminal else event.delta, end="", flush=True)
        finally:
            stream.close()
            if stream.text and not stream.text.endswith("\n"):
                print(flush=True)
        final = stream.final_message()
    except RoadieError as error:
        _note(f"roadie-chat: {error.message}")
        if error.usage:
            _note(f"{_bill(error.usage, error.cost)}, request {error.request_id}")
        return 1
    except KeyboardInterrupt:
        _note(f"Stopped request {stream.request_id}" if stream.request_id else "Stopped")
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        return 141
    bill = _bill(final.usage, final.cost) if final.usage else "no usage"
    _note(f"{final.model} ({final.finish_reason}): {bill}, request {final.id}")
    return 0


def main() -> int:
    parser = _parser()
    args = parser.parse_intermixed_args()
    if not args.model:
        parser.error("name a model with --model or ROADIE_MODEL, for example demo/echo")
    try:
        with Roadie(base_url=args.base_url, timeout_ms=args.timeout_ms) as roadie:
            prompt = " ".join(args.prompt) if args.prompt or sys.stdin.isatty() else sys.stdin.read()
            if not prompt.strip():
                parser.error("give a prompt, as arguments or on standard input")
            messages = [{"role": "system", "content": args.system}] if args.system else []
            messages.append({"role": "user", "content": prompt})
            return _show(
                roadie.chat.stream(model=args.model, messages=messages, max_output_tokens=args.max_output_tokens)
            )
    except ValueError as error:
        parser.error(str(error))
