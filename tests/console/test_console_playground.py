import json
import threading

import pytest

from tests.console.driving import excuse, expect, fact, region, send, visit
from tests.support.gateway import eventually
from tests.support.provider import DROP, HANG, done, refusal, text


def frame_texts(console):
    return region(console, "Frame list").locator("code").all_text_contents()


def test_the_playground_works_on_the_demo_model_by_keyboard_alone(console, project):
    expect(console.get_by_role("main")).to_be_focused()
    console.keyboard.press("Tab")
    console.keyboard.press("Control+a")
    console.keyboard.type("one two three")
    console.keyboard.press("Control+Enter")
    expect(region(console, "Receipt")).to_contain_text("Completed")
    expect(region(console, "Answer text")).to_contain_text("one two three")
    assert [receipt["model"] for receipt in project.receipts()] == ["demo/echo"]


def test_an_answer_arrives_beside_its_frames_and_ends_in_its_receipt(console, project, provider, framing):
    rest = threading.Event()
    model = provider.script(text("Hello"), rest, text(" there"), done(1000, 500), model=f"gpt-4o-console-{framing}")
    console.get_by_label("Framing").select_option(framing)
    console.get_by_label("Output limit").fill("600")
    send(console, f"chat/{model}")
    expect(region(console, "Answer text")).to_have_text("Hello")
    expect(region(console, "Frames")).to_contain_text("2 frames")
    rest.set()

    receipt = region(console, "Receipt")
    expect(receipt).to_contain_text("Completed")
    expect(region(console, "Answer text")).to_have_text("Hello there")
    expect(fact(receipt, "Input tokens")).to_have_text("1,000")
    expect(receipt.get_by_role("link")).to_have_text(project.receipts()[0]["id"])
    shown = frame_texts(console)
    if framing == "sse":
        assert shown.pop() == "data: [DONE]"
    events = [json.loads(frame[len("data: ") :] if framing == "sse" else frame) for frame in shown]
    assert [event["type"] for event in events] == ["message_start", "content_delta", "content_delta", "message_end"]
    times = [int(at.split()[0].replace(",", "")) for at in console.locator(".frames .at").all_text_contents()]
    assert times == sorted(times)
    assert times[1] < times[2]
    assert 600 in provider.calls(model)[0].body.values()


def test_the_picker_fills_in_a_known_model(console):
    console.get_by_label("Model", exact=True).fill("something/else")
    console.get_by_label("Known models").select_option("demo/echo")
    expect(console.get_by_label("Model", exact=True)).to_have_value("demo/echo")


def test_stop_ends_the_provider_call_and_shows_the_estimate(console, project, provider):
    model = provider.script(text("So far"), HANG)
    send(console, f"chat/{model}")
    expect(region(console, "Answer text")).to_have_text("So far")
    console.get_by_role("button", name="Stop").click()
    receipt = region(console, "Receipt")
    expect(receipt).to_contain_text("Client left")
    expect(fact(receipt, "Counted by")).to_have_text("Estimate")
    expect(receipt.locator("strong")).to_have_text("No price")
    expect(region(console, "Answer text")).to_have_text("So far")
    assert eventually(lambda: provider.calls(model)[0].ended_at)
    assert [(row["outcome"], row["reason"]) for row in project.receipts()] == [("client_disconnected", "closed")]


def test_escape_before_the_first_byte_stops_and_says_where_the_receipt_is(console, project, provider):
    model = provider.script(HANG)
    send(console, f"chat/{model}")
    eventually(lambda: provider.calls(model))
    console.keyboard.press("Escape")
    expect(console.get_by_text("its receipt is under")).to_be_visible()
    assert eventually(project.receipts)[0]["outcome"] == "client_disconnected"


def test_a_dropped_stream_keeps_its_text_and_never_looks_finished(console, provider):
    send(console, "chat/" + provider.script(text("Half"), 0.05, DROP))
    expect(region(console, "Receipt")).to_contain_text("Interrupted")
    expect(console.get_by_role("alert")).to_contain_text("provider_stream_interrupted")
    expect(region(console, "Answer").get_by_role("status")).to_have_text("Ended with an error")
    expect(region(console, "Answer text")).to_have_text("Half")


def test_a_refusal_shows_its_cause_and_a_receipt_only_if_there_is_one(console, provider, complaints):
    send(console, "chat/" + provider.script(refusal(400, "The prompt is too long")))
    expect(console.get_by_role("alert")).to_contain_text("The prompt is too long")
    expect(region(console, "Receipt")).to_contain_text("Failed")
    send(console, "nowhere/model")
    expect(console.get_by_text("No receipt")).to_be_visible()
    expect(console.get_by_role("alert")).to_contain_text("nowhere")
    excuse(complaints, "status of 40")


def test_a_playground_stream_goes_on_while_it_is_cancelled_from_the_live_page(console, provider):
    send(console, "chat/" + provider.script(text("So far"), HANG))
    expect(region(console, "Answer text")).to_have_text("So far")
    visit(console, "Live")
    console.get_by_role("button", name="Cancel").click()
    visit(console, "Playground")
    expect(region(console, "Receipt")).to_contain_text("Cancelled")
    assert "request_cancelled" in frame_texts(console)[-1]


def test_signing_out_stops_the_playground_stream(console, project, provider):
    send(console, "chat/" + provider.script(text("So far"), HANG))
    expect(region(console, "Answer text")).to_have_text("So far")
    console.get_by_role("button", name="Sign out").click()
    assert eventually(project.receipts)[0]["outcome"] == "client_disconnected"


@pytest.mark.parametrize("gap", [" ", "\n", ""], ids=["words", "lines", "unbroken"])
def test_20000_deltas_are_all_kept_in_a_small_document(console, provider, gap):
    deltas = [f"{number}{gap}" for number in range(20_000)]
    send(console, "chat/" + provider.script(text(*deltas), done()))
    expect(region(console, "Receipt")).to_contain_text("Completed")
    expect(region(console, "Frames")).to_contain_text("20,003 frames")
    assert region(console, "Answer text").text_content() == "".join(deltas)
    assert max(map(len, console.locator(".answer > div").all_text_contents())) < 10_000
    assert console.locator("*").count() < 1000

    frames = region(console, "Frame list")
    expect(frames.get_by_text("[DONE]")).to_be_in_viewport()
    frames.press("Home")
    expect(frames.get_by_text("message_start")).to_be_in_viewport()


def test_a_reader_who_scrolls_up_is_not_pulled_back_down(console, provider):
    rest = threading.Event()
    send(console, "chat/" + provider.script(text(*["line\n"] * 200), rest, text(*["more\n"] * 200), done()))
    expect(region(console, "Frames")).to_contain_text("201 frames")
    answer = region(console, "Answer text")
    assert answer.evaluate("box => box.scrollTop") > 0
    answer.evaluate("box => box.scrollTo(0, 100)")
    rest.set()
    expect(region(console, "Receipt")).to_be_visible()
    assert answer.evaluate("box => box.scrollTop") == 100
