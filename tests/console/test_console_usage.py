import re

import pytest

from tests.console.driving import backdate, expect, fact, region, rows, visit
from tests.support.provider import DROP, done, refusal, text

PRICES = {"dear": 2, "cheap": 1}
"""Dollars for a million input tokens."""


@pytest.fixture(scope="module")
def gateway(launch_for_module):
    prices = [f'[prices."chat/{name}"]\ninput = {usd}\noutput = 0' for name, usd in PRICES.items()]
    return launch_for_module("\n".join(prices))


@pytest.fixture(scope="module", autouse=True)
def million_token_answers(provider):
    for model in PRICES:
        provider.script(text("Hello"), done(1_000_000, 1), model=model)


@pytest.fixture
def month(project, provider):
    """Today: $2 and three requests of unknown price, two of which go wrong. Yesterday: $4. Ten days ago: $1."""
    calls = [("dear", "user_1", 0), ("dear", "user_1", 1), ("dear", "user_2", 1), ("cheap", "user_2", 10)]
    days_ago = {project.stream(model, user=user).id: days for model, user, days in calls}
    for steps in ([text("Hello"), done()], [text("Hello"), 0.05, DROP], refusal(400)):
        project.stream(provider.script(steps), user="user_3")
    backdate(project, days_ago)


def legend(chart):
    return [re.sub(r"\s+", " ", item) for item in chart.get_by_role("listitem").all_inner_texts()]


def heights(chart):
    columns = chart.locator(".column")
    return columns.evaluate_all("all => all.map((day) => [...day.children].reduce((px, i) => px + i.offsetHeight, 0))")


def test_charts_show_spend_and_outcomes_by_day_model_and_user(console, month):
    visit(console, "Usage")
    expect(fact(console, "Spend")).to_have_text("$7.00+")
    expect(fact(console, "Completed")).to_have_text("71.4%")
    spend, outcomes = region(console, "Spend by day"), region(console, "Outcomes by day")
    assert legend(spend)[:2] == ["chat/dear $6.00", "chat/cheap $1.00"]
    assert legend(outcomes) == ["Completed 5", "Interrupted 1", "Failed 1"]
    for chart, figures in [(spend, {19: 1, 28: 4, 29: 2}), (outcomes, {19: 1, 28: 2, 29: 4})]:
        drawn = heights(chart)
        assert drawn == pytest.approx([max(drawn) * figures.get(day, 0) / 4 for day in range(30)], abs=2)
        assert max(drawn) > 100

    expect(rows(region(console, "By model")).first).to_have_text("chat/dear$6.003")
    users = region(console, "By user")
    expect(rows(users)).to_have_text(["user_1$4.002", "user_2$3.002", "user_3No price3"])
    expect(users.get_by_role("img").last).to_have_accessible_name("Completed: 1, Interrupted: 1, Failed: 1")


def test_a_day_is_read_out_by_arrow_keys_or_the_pointer(console, month):
    visit(console, "Usage")
    spend = region(console, "Spend by day")
    spend.get_by_role("slider").focus()
    expect(spend.locator("header")).to_contain_text(": $2.00+")
    console.keyboard.press("ArrowLeft")
    expect(spend.locator("header")).to_contain_text(": $4.00")
    spend.locator(".column").nth(19).hover()
    expect(spend.locator("header")).to_contain_text(": $1.00")


def test_usage_narrows_to_a_range_and_a_user(console, month):
    visit(console, "Usage")
    console.get_by_role("link", name="user_2").click()
    expect(fact(console, "Spend")).to_have_text("$3.00")
    console.get_by_role("link", name="7 days").click()
    expect(fact(console, "Spend")).to_have_text("$2.00")
    assert len(heights(region(console, "Spend by day"))) == 7


def test_an_unknown_price_is_never_shown_as_zero_dollars(console, project):
    request_id = project.stream("unlisted", user="user_1").id
    for address in ("usage", "requests", f"requests?id={request_id}"):
        console.goto("about:blank")
        console.goto(f"{project.url}/console#{address}")
        expect(console.get_by_role("main")).to_contain_text("No price")
        assert "$" not in console.get_by_role("main").inner_text()


def test_the_dearest_users_keep_their_failures_when_the_list_of_groups_is_cut(console, project, provider):
    project.stream("dear", user="user_top")
    project.stream(provider.script(refusal(400)), user="user_top")
    for number in range(60):
        project.stream("cheap", user=f"user_{number}")
    visit(console, "Usage")
    users = region(console, "By user")
    expect(rows(users)).to_have_count(10)
    expect(users.get_by_role("img").first).to_have_accessible_name("Completed: 1, Failed: 1")
