"""Photographs every page into build/screenshots, and renews docs/console.png: `pytest tests/console/screenshots.py`.

The sample data is real requests to the scripted provider, moved to earlier days.
"""

import base64
import itertools
import random
import re
from contextlib import ExitStack

from tests.console.driving import backdate, region, send, sign_in, visit
from tests.support.gateway import REPO
from tests.support.provider import DROP, HANG, done, paced, refusal, text

FOLDER = REPO / "build" / "screenshots"
PICTURE = REPO / "docs" / "console.png"
SIZES = {"wide": {"width": 1280, "height": 720}, "narrow": {"width": 390, "height": 800}}
MODELS = {"openai/gpt-4o": 8, "openai/gpt-4.1": 5, "openai/gpt-5-mini": 7, "chat/llama-3.2-3b": 0.12}
USERS = {f"user_{number}": 1 / rank for rank, number in enumerate((1042, 2317, 1188, 3560, 2904, 4471), 1)}
ENDINGS = {"done": 88, "leave": 7, "drop": 2, "hang": 1.5, "refuse": 1.5}
PROMPT = "What happens to my bill if a user closes the tab in the middle of an answer?"
ANSWER = (
    "You pay for what was used up to that moment, and no more.\n\n"
    "When the tab closes, the gateway closes its connection to the provider, so the model stops writing. "
    "The request still gets one receipt, with the whole prompt and the output so far.\n\n"
    "Its outcome is client_disconnected, and its usage is marked as estimated."
)


def plan_request(provider, draw):
    """Queues the provider's part in a request with a random ending."""
    model, user, ending = (draw.choices(list(odds), odds.values())[0] for odds in (MODELS, USERS, ENDINGS))
    steps = {
        "done": [text("Sure."), done(draw.randint(4000, 60_000), draw.randint(200, 3000))],
        "drop": [text("Sure."), 0.02, DROP],
        "refuse": refusal(400),
    }.get(ending, [text("Sure."), HANG])
    provider.script(steps, model=model.partition("/")[2])
    return model, user, ending


def make_request(gateway, model, user, ending):
    with gateway.open(model, user=user, headers={"x-timeout-ms": "1000"} if ending == "hang" else None) as response:
        if ending != "leave":
            response.read()
    return gateway.receipt(response.headers["x-request-id"])["id"]


def add_month(gateway, provider):
    """Returns the id of the last request, which falls back."""
    draw = random.Random(6)
    counts = {day: (42 - day) * (0.45 if day % 7 in (3, 4) else 1) * draw.uniform(0.85, 1.15) for day in range(30)}
    plans = [(day, plan_request(provider, draw)) for day in reversed(counts) for _ in range(int(counts[day]))]
    provider.script(refusal(503), model="busy")
    provider.script(text("Sure."), done(5210, 384), model="gpt-4o")
    backdate(gateway, {make_request(gateway, *plan): day for day, plan in plans})
    return gateway.stream("route-smart", user="user_1042", metadata={"feature": "summary"}).id


def photograph(page, name):
    for size, scheme in itertools.product(reversed(SIZES), ("dark", "light")):
        page.set_viewport_size(SIZES[size])
        page.emulate_media(color_scheme=scheme)
        page.screenshot(path=FOLDER / f"{name}-{size}-{scheme}.png", full_page=True)


def tour(page, state):
    for name in ("Live", "Requests", "Usage"):
        visit(page, name)
        page.locator("main .card").first.wait_for()
        photograph(page, f"{name.lower()}-{state}")


def show_answer(page, provider):
    draw = random.Random(6)
    words = [step for word in re.findall(r"\s*\S+", ANSWER) for step in (text(word), draw.expovariate(40))]
    provider.script(0.3, words, done(24, 68), model="gpt-4o-2024-08-06")
    visit(page, "Playground")
    send(page, "openai/gpt-4o-2024-08-06", PROMPT)
    region(page, "Receipt").wait_for()


def compose(page):
    """The playground, above the top of the usage page."""
    parts = [(FOLDER / f"{name}.png").read_bytes() for name in ("playground-full-wide-light", "usage-full-wide-dark")]
    images = "".join(f'<img src="data:image/png;base64,{base64.b64encode(part).decode()}">' for part in parts)
    page.set_viewport_size({"width": 1280, "height": 1368})
    page.set_content(f'<body style="margin: 0; line-height: 0; overflow: hidden">{images}</body>')
    page.screenshot(path=PICTURE)


def test_the_picture_for_the_docs_stays_small(page, browser, launch, provider):
    gateway = launch('[routes.route-smart]\ntargets = ["chat/busy", "openai/gpt-4o"]')
    page.goto(f"{gateway.url}/console")
    photograph(page, "sign-in")
    sign_in(page, gateway.url, gateway.key)
    photograph(page, "playground-empty")
    tour(page, "empty")

    fell_back = add_month(gateway, provider)
    provider.script(paced(600, 0.5), model="gpt-4.1-mini")
    with ExitStack() as streams:
        for user in list(USERS)[:4]:
            streams.enter_context(gateway.open("openai/gpt-4.1-mini", user=user))
        tour(page, "full")
    page.goto(f"{gateway.url}/console#requests?id={fell_back}")
    region(page, "Attempts").wait_for()
    photograph(page, "request")
    show_answer(page, provider)
    photograph(page, "playground-full")
    compose(browser.new_page())
    assert PICTURE.stat().st_size < 250_000
