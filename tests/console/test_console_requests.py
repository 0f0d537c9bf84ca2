from contextlib import ExitStack

from tests.console.driving import excuse, expect, fact, region, rows, send, sign_in, visit
from tests.support.gateway import eventually, frames
from tests.support.provider import HANG, done, refusal, text

MARKUP = "<img src=x onerror=alert(1)><b id=injected>#?&\"'</b>"


def test_a_wrong_key_is_explained_and_not_kept(page, project):
    page.goto(f"{project.url}/console")
    for key, explanation in [("rd_wrong", "not valid"), ("two wörds", "printable ASCII")]:
        page.get_by_label("API key").fill(key)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("alert")).to_contain_text(explanation)
    assert page.evaluate("sessionStorage.length") == 0


def test_the_key_lasts_through_a_reload_in_session_storage_only(console, project):
    console.reload()
    visit(console, "Live")
    assert console.evaluate("[Object.values(sessionStorage), localStorage.length]") == [[project.key], 0]
    assert console.context.cookies() == []
    console.get_by_role("button", name="Sign out").click()
    expect(console.get_by_label("API key")).to_be_empty()
    assert console.evaluate("sessionStorage.length") == 0


def test_a_revoked_key_returns_to_the_sign_in_page(console, project, complaints):
    key_id = project.receipt(project.stream("any").id)["key"]["id"]
    visit(console, "Live")
    assert project.command("keys", "revoke", key_id).returncode == 0
    expect(console.get_by_role("alert")).to_contain_text("revoked")
    expect(console.get_by_label("API key")).to_be_visible()
    excuse(complaints, "401")


def test_every_empty_page_says_what_to_do(console):
    for name, said in {"Live": "Nothing is streaming", "Requests": "No requests yet", "Usage": "No usage"}.items():
        visit(console, name)
        expect(console.get_by_text(said)).to_be_visible()
        expect(console.get_by_role("main").get_by_role("link", name="playground")).to_be_visible()


def test_live_lists_open_streams_and_cancels_only_the_chosen_one(console, project, provider):
    model = provider.script(text("Hello"), HANG)
    visit(console, "Live")
    expect(console.get_by_text("Nothing is streaming")).to_be_visible()
    with ExitStack() as streams:
        _, chosen = (streams.enter_context(project.open(model, user=user)) for user in ("user_1", "user_2"))
        expect(rows(console)).to_have_count(2)
        console.get_by_role("button", name=f"Cancel {chosen.headers['x-request-id']}").click()
        expect(console.get_by_role("status")).to_contain_text("was cancelled")
        assert list(frames(chosen))[-1]["error"]["code"] == "request_cancelled"
        expect(rows(console)).to_have_count(1)
        expect(rows(console)).to_contain_text("user_1")
        assert provider.calls(model)[0].ended_at is None
    expect(console.get_by_text("Nothing is streaming")).to_be_visible()


def test_cancelling_from_a_paused_list_says_when_the_request_had_ended(console, project, provider):
    with project.open(provider.script(text("Hello"), HANG)):
        visit(console, "Live")
        expect(rows(console)).to_have_count(1)
        console.get_by_role("button", name="Pause").click()
    eventually(project.receipts)
    console.get_by_role("button", name="Cancel").click()
    expect(console.get_by_role("status")).to_contain_text("had already ended")


def test_live_reports_a_lost_connection_and_recovers(console, complaints):
    visit(console, "Live")
    console.context.set_offline(True)
    expect(console.get_by_role("alert")).to_contain_text("No answer from the gateway")
    console.context.set_offline(False)
    expect(console.get_by_role("alert")).to_have_count(0)
    excuse(complaints, "ERR_INTERNET_DISCONNECTED")


def test_requests_are_paged_newest_first_and_filtered(console, project):
    ids = [project.stream("any", user=f"user_{number % 2}").id for number in range(52)]
    visit(console, "Requests")
    expect(rows(console)).to_have_count(50)
    expect(rows(console).first.get_by_role("link")).to_have_accessible_name(ids[-1])
    console.get_by_role("link", name="Older").click()
    expect(rows(console)).to_have_count(2)
    expect(rows(console).last.get_by_role("link")).to_have_accessible_name(ids[0])
    console.get_by_label("User", exact=True).fill("user_1")
    console.keyboard.press("Enter")
    expect(rows(console)).to_have_count(26)
    console.get_by_label("Outcome").select_option("timeout")
    console.get_by_role("button", name="Find").click()
    expect(console.get_by_text("No request matches")).to_be_visible()
    console.go_back()
    expect(rows(console)).to_have_count(26)
    expect(console.get_by_label("Outcome")).to_have_value("")


def test_the_page_of_a_request_shows_each_attempt(page, launch, provider):
    busy, spare = provider.script(refusal(503)), provider.script(text("Hello"), done(2000, 1000))
    route = f'[routes.route]\ntargets = ["chat/{busy}", "chat/{spare}"]'
    gateway = launch(f'{route}\n[prices."chat/{spare}"]\ninput = 1\noutput = 2')
    request_id = gateway.stream("route").id
    sign_in(page, gateway.url, gateway.key)
    visit(page, "Requests")
    page.get_by_role("link", name=request_id).click()
    attempts = region(page, "Attempts")
    expect(attempts.get_by_role("heading", level=3)).to_have_text([f"chat/{busy} refused", f"chat/{spare} ok"])
    expect(fact(attempts, "HTTP status")).to_have_text(["503", "200"])
    expect(fact(attempts, "Cost")).to_have_text(["No charge", "$0.004"])
    expect(region(page, "Receipt").locator("strong")).to_have_text("$0.004")


def test_the_page_of_an_open_request_can_cancel_it(console, project, provider):
    with project.open(provider.script(text("Hello"), HANG)) as response:
        console.goto(f"{project.url}/console#requests?id={response.headers['x-request-id']}")
        console.get_by_role("button", name="Cancel").click()
        expect(region(console, "Receipt")).to_contain_text("Cancelled")


def test_an_unknown_request_id_is_explained(console, complaints):
    visit(console, "Requests")
    console.get_by_label("Request id").fill("req_unknown")
    console.keyboard.press("Enter")
    expect(console.get_by_role("alert")).to_contain_text("There is no request with this id")
    excuse(complaints, "404")


def test_markup_in_output_users_metadata_and_errors_stays_text(console, project, provider, complaints):
    def shown_as_text(locator):
        expect(locator).to_contain_text("<img src=x onerror=alert(1)><b id=injected>")
        assert console.locator("main img, #injected").count() == 0

    send(console, "chat/" + provider.script(text(MARKUP), done()))
    shown_as_text(region(console, "Answer text"))
    shown_as_text(region(console, "Frame list"))
    expect(region(console, "Receipt")).to_be_visible()
    send(console, "chat/" + provider.script(refusal(400, MARKUP)))
    shown_as_text(console.get_by_role("alert"))
    excuse(complaints, "400")

    with project.open(provider.script(text("Hello"), HANG), user=MARKUP, metadata={MARKUP: MARKUP}) as response:
        visit(console, "Live")
        shown_as_text(rows(console))
    request_id = project.receipt(response.headers["x-request-id"])["id"]
    visit(console, "Usage")
    shown_as_text(region(console, "By user"))
    console.get_by_role("link", name=MARKUP).click()
    console.get_by_role("link", name="See these requests").click()
    expect(console.get_by_label("User", exact=True)).to_have_value(MARKUP)
    shown_as_text(rows(console))
    console.get_by_role("link", name=request_id).click()
    shown_as_text(fact(console, "User"))
    shown_as_text(fact(console, "Metadata"))


def test_long_names_fit_a_phone_and_a_small_laptop(console, project):
    request_id = project.stream("m" * 150, user="u" * 200, metadata={"note": "n" * 2000}).id
    cut_off = """() => [document.documentElement, ...document.querySelectorAll('.card, .ticket')]
        .filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.ariaLabel ?? box.className)"""
    pages = {"requests": "tbody", "usage": "tbody", f"requests?id={request_id}": ".attempts", "playground": ".stage"}
    for address, content in pages.items():
        console.goto(f"{project.url}/console#{address}")
        console.locator(content).first.wait_for()
        console.locator(".loading").wait_for(state="detached")
        for width in (360, 1024):
            console.set_viewport_size({"width": width, "height": 700})
            assert console.evaluate(cut_off) == [], (address, width)
