"""Holds the ledger against the provider's log and the clients' records. Each check yields its violations."""

from collections import Counter, defaultdict
from datetime import datetime
from itertools import accumulate

from tests.load.stage import PRICES

MOST_SHORT_S = 2.0
_NOT_ADMITTED = (402, 429)
_OUTCOME_OF_CODE = {
    "request_cancelled": "client_disconnected",
    "provider_stream_interrupted": "provider_stream_interrupted",
    "timeout": "timeout",
}


def _grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _nanousd(cost):
    return round(cost["estimated_usd"] * 1e9) if cost else 0


def _spent(row):
    return _nanousd(row.get("spent") or row.get("cost"))


def _crashed(row):
    return row.get("reason") == "gateway_crashed"


def _deltas_billed(row):
    """An estimate adds one token for the end of the reply."""
    used = [attempt["usage"] for attempt in row["attempts"] if "usage" in attempt]
    return sum(max(0, usage["output_tokens"] - (usage["source"] == "estimated")) for usage in used)


def _field(row, name):
    if name == "day":
        return row["timings"]["started_at"][:10]
    if name == "model":
        return row.get("model")
    return row.get(name, {}).get("id") if name in ("key", "user") else row.get(name)


class Books:
    def __init__(self, evidence):
        self.evidence = evidence
        self._seen = {each.ask.script.id: each for each in evidence.seen}
        self._calls = _grouped(evidence.calls, lambda call: call.script_id)
        self._rows = _grouped(evidence.rows, lambda row: row["metadata"]["script"])
        self._followed = _grouped(evidence.followed, lambda row: row["id"])

    def _recorded(self):
        """Each row of a request that was sent, with the client's record and the provider's calls."""
        for id_, seen in self._seen.items():
            for row in self._rows.get(id_, ()):
                yield row, seen, self._calls.get(id_, [])

    def none_lost(self):
        for id_, seen in self._seen.items():
            if (id_ in self._calls or seen.status == 200) and id_ not in self._rows:
                yield f"request {id_} ({seen.request_id}) was served and has no row"

    def none_doubled(self):
        for id_, rows in self._rows.items():
            seen = self._seen.get(id_)
            if len(rows) > 1:
                yield f"request {id_} has {len(rows)} rows"
            if seen is None or seen.status in _NOT_ADMITTED or seen.request_id not in (None, rows[0]["id"]):
                yield f"{rows[0]['id']} is the row of no admitted request"

    def output_intact(self):
        return (f"{seen.request_id} got other text than was sent" for seen in self.evidence.seen if not seen.intact)

    def clients_agree(self):
        for row, seen, _ in self._recorded():
            last = seen.last or {}
            if "usage" in last and (last["usage"], last.get("cost")) != (row["usage"], row.get("cost")):
                yield f"the client saw {last}, and the row is {row}"
            told = "ok" if seen.complete else _OUTCOME_OF_CODE.get(last.get("error", {}).get("code"))
            if told not in (None, row["outcome"]) or (told and _crashed(row)):
                yield f"the client was told {told}, and the row is {row}"
            if seen.cancel_receipt not in (None, row) and not (_crashed(seen.cancel_receipt) and row.get("revision")):
                yield f"a cancel returned {seen.cancel_receipt}, and the row is {row}"
            if not _crashed(row) and _deltas_billed(row) < seen.deltas:
                yield f"the client read {seen.deltas} deltas, and the row is {row}"

    def provider_agrees(self):
        for row, seen, calls in self._recorded():
            script, answered = seen.ask.script, [call for call in calls if not call.refused]
            sent, billed = sum(len(call.sent_at) for call in calls) * script.words, _deltas_billed(row)
            paid = [attempt for attempt in row["attempts"] if attempt.get("usage", {}).get("input_tokens")]
            exact = {"input_tokens": script.input_tokens, "output_tokens": script.deltas * script.words}
            exact |= {"total_tokens": sum(exact.values()), "source": "provider"}
            if billed > sent or (billed < sent and row.get("reason") in (None, "dropped", "provider_error")):
                yield f"the provider sent {sent} tokens, and the row is {row}"
            if not _crashed(row) and len(paid) < len(answered):
                yield f"the provider took {len(answered)} calls, and the row is {row}"
            if row["outcome"] == "ok" and not (row["usage"] == exact and any(call.finished for call in calls)):
                yield f"the provider did not complete this with these figures: {row}"
            if row["outcome"] == "failed" and (answered or _spent(row) or row["usage"]["total_tokens"]):
                yield f"a failed request was answered or charged: {row}"

    def shortfalls_s(self):
        """For each row, how long the provider went on sending output that it lacks, outages aside."""
        for row, seen, calls in self._recorded():
            missed = [at for call in calls for at in call.sent_at][_deltas_billed(row) // seen.ask.script.words :]
            if missed:
                away_s = sum(
                    max(0, min(end, missed[-1]) - max(start, missed[0])) for start, end in self.evidence.outages
                )
                yield row, missed[-1] - missed[0] - away_s

    def little_short(self):
        """A worker that a busy machine starves may call a stream idle, and then rightly bills what it has read."""
        for row, short_s in self.shortfalls_s():
            if short_s > MOST_SHORT_S and row.get("reason") != "idle":
                yield f"{short_s:.2f} s of output short: {row}"

    def priced_right(self):
        def price(record):
            usage, rates = record.get("usage"), PRICES.get(record.get("model"), (0, 0))
            return usage["input_tokens"] * rates[0] + usage["output_tokens"] * rates[1] if usage else 0

        for row in self.evidence.rows:
            if _nanousd(row.get("cost")) != price(row) or _spent(row) != sum(map(price, row["attempts"])):
                yield f"the cost is not the price of the tokens: {row}"

    def no_hold_left(self):
        yield from (f"{row['id']} is still open" for row in self.evidence.open_rows)
        yield from (f"{payer.name} still holds {payer.held}" for payer in self.evidence.payers if any(payer.held))

    def totals_equal_rows(self):
        for grouping, groups in self.evidence.totals.items():
            names = grouping.split(",")
            reported = {
                tuple(map(group.get, names)): [
                    *(group[measure] for measure in ("requests", "input_tokens", "output_tokens")),
                    *(_nanousd(group.get(measure)) for measure in ("cost", "spent")),
                ]
                for group in groups
            }
            summed = {}
            for row in self.evidence.rows:
                usage, group = row["usage"], tuple(_field(row, name) for name in names)
                figures = 1, usage["input_tokens"], usage["output_tokens"], _nanousd(row.get("cost")), _spent(row)
                summed[group] = [a + b for a, b in zip(summed.get(group, [0] * 5), figures, strict=True)]
            for group in reported.keys() | summed.keys():
                if reported.get(group) != summed.get(group):
                    yield f"{group} is reported as {reported.get(group)}, and its rows sum to {summed.get(group)}"
        for payer in self.evidence.payers:
            if payer.spent_nanousd != (spent := sum(map(_spent, self._rows_of(payer)))):
                yield f"the account of {payer.name} has spent {payer.spent_nanousd}, and its rows {spent}"

    def cursor_sees_each_once(self):
        final = {row["id"]: row for row in self.evidence.rows}
        for id_ in final.keys() | self._followed.keys():
            *earlier, last = self._followed.get(id_) or [None]
            corrected = len(earlier) == 1 and _crashed(earlier[0]) and last.get("revision") == 1
            if last != final.get(id_) or (earlier and not corrected):
                yield f"the cursor gave {[*earlier, last]}, and the row is {final.get(id_)}"

    def _rows_of(self, payer):
        if payer.kind == "key":
            return [row for row in self.evidence.rows if row["key"]["name"] == payer.name]
        return [row for row in self.evidence.rows if _field(row, "user") == payer.name]

    def overspending(self):
        """Each budget that was passed, by how much, and how much corrections added after their holds were released."""
        for payer in (payer for payer in self.evidence.payers if payer.budget_usd is not None):
            rows = self._rows_of(payer)
            if (over := sum(map(_spent, rows)) - round(payer.budget_usd * 1e9)) > 0:
                corrected = [row for row in rows if row.get("revision")]
                replaced = [old for row in corrected for old in self._followed.get(row["id"], ()) if _crashed(old)]
                yield payer, over, sum(map(_spent, corrected)) - sum(map(_spent, replaced))

    def budgets_hold(self):
        for payer, over, corrections in self.overspending():
            if over > corrections:
                yield f"{payer.name} passed ${payer.budget_usd} by ${over / 1e9:.9f}"

    def stream_limits_hold(self):
        """A request is open at least from its first call to its end, unless its worker was given up for dead."""
        for payer in (payer for payer in self.evidence.payers if payer.max_streams):
            steps = []
            for row in self._rows_of(payer):
                if (calls := self._calls.get(row["metadata"]["script"])) and not (_crashed(row) or row.get("revision")):
                    ended_at = datetime.fromisoformat(row["timings"]["ended_at"]).timestamp()
                    steps += [(calls[0].started_at, 1), (ended_at, -1)] if ended_at > calls[0].started_at else []
            if (most := max(accumulate(step for _, step in sorted(steps)), default=0)) > payer.max_streams:
                yield f"{payer.name} had {most} open requests, and may have {payer.max_streams}"

    def log_is_clean(self):
        return (text[:3000] for text in self.evidence.log.split("Traceback (most recent call last)")[1:])


CHECKS = (
    Books.none_lost,
    Books.none_doubled,
    Books.output_intact,
    Books.clients_agree,
    Books.provider_agrees,
    Books.little_short,
    Books.priced_right,
    Books.no_hold_left,
    Books.totals_equal_rows,
    Books.cursor_sees_each_once,
    Books.budgets_hold,
    Books.stream_limits_hold,
    Books.log_is_clean,
)


def violations(evidence):
    books = Books(evidence)
    return {check.__name__: list(check(books)) for check in CHECKS}


def endings(evidence):
    return Counter(row.get("reason", "ok") for row in evidence.rows)


def report(evidence, more_violations):
    """Prints the figures and every check, and returns the exit status."""

    def counted(counter):
        return ", ".join(f"{name} {count}" for name, count in counter.most_common())

    replies = Counter(seen.failure or seen.status or "left" for seen in evidence.seen)
    ends = sum(seen.complete for seen in evidence.seen)
    corrections = sum(row.get("revision", 0) for row in evidence.rows)
    print(f"Clients:  {len(evidence.seen)} requests, {ends} complete answers ({counted(replies)})")
    print(f"Provider: {len(evidence.calls)} calls, {sum(len(call.sent_at) for call in evidence.calls)} deltas")
    print(f"Ledger:   {len(evidence.rows)} rows, {corrections} corrected ({counted(endings(evidence))})")
    books = Books(evidence)
    for payer, over, added in books.overspending():
        print(f"Budgets:  {payer.name} passed its own by ${over / 1e9:.9f}; corrections added ${added / 1e9:.9f}")
    if short_s := [short for row, short in books.shortfalls_s() if _crashed(row)]:
        print(f"Crashes:  {len(short_s)} rows lack output, at most {max(short_s):.2f} s of it, outages aside")
    found = violations(evidence) | more_violations
    for name, messages in found.items():
        print(f"{'FAILED' if messages else 'ok':6} {name.replace('_', ' ')}{f': {len(messages)}' if messages else ''}")
        for message in messages[:3]:
            print(f"         {message}")
    return int(any(found.values()))
