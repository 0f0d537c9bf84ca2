import type { Outcome, Receipt, ReceiptPage } from 'roadie-client';
import { duration, moment } from '../format.js';
import { useLoad } from '../load.js';
import { OUTCOME_LABELS, OUTCOMES } from '../outcomes.js';
import { go, href, type Query } from '../route.js';
import { Await, Empty, Heading, OutcomeTag } from '../ui/parts.js';
import { type Column, Table } from '../ui/table.js';
import { METERED, PARTIES, REQUEST } from './columns.js';

const PAGE_SIZE = 50;

const COLUMNS: Column<Receipt>[] = [
  REQUEST,
  { name: 'Started', cell: ({ timings }) => moment(timings.started_at) },
  { name: 'Outcome', cell: (receipt) => <OutcomeTag receipt={receipt} /> },
  ...PARTIES,
  { name: 'Duration', kind: 'figure', cell: ({ timings }) => duration(timings.duration_ms) },
  ...METERED,
];

export function RequestList({ query: { outcome, model, user, cursor } }: { query: Query }) {
  const filters = { outcome: outcome as Outcome | undefined, model, user };
  const page = useLoad(href('requests', { ...filters, cursor }), (roadie, options) =>
    roadie.requests.list({ ...filters, cursor, order: 'newest', limit: PAGE_SIZE }, options),
  );
  return (
    <>
      <Heading
        title="Requests"
        about="One receipt for each request, newest first. Prompts and answers are not in them."
      >
        <button type="button" onClick={page.reload}>
          Refresh
        </button>
      </Heading>
      <Search filters={filters} />
      <Await loaded={page}>{(found) => <Results page={found} filters={filters} cursor={cursor} />}</Await>
    </>
  );
}

function Search({ filters }: { filters: Query }) {
  function submit(event: Event) {
    event.preventDefault();
    const { id, ...wanted } = Object.fromEntries(new FormData(event.currentTarget as HTMLFormElement)) as Query;
    go('requests', id?.trim() ? { id: id.trim() } : wanted);
  }

  return (
    <form class="filters" onSubmit={submit} key={href('requests', filters)}>
      <label>
        Outcome
        <select name="outcome">
          <option value="">Any</option>
          {OUTCOMES.map((outcome) => (
            <option key={outcome} value={outcome} selected={outcome === filters.outcome}>
              {OUTCOME_LABELS[outcome]}
            </option>
          ))}
        </select>
      </label>
      <label>
        Model
        <input name="model" placeholder="provider/model" defaultValue={filters.model} />
      </label>
      <label>
        User
        <input name="user" placeholder="End user’s id" defaultValue={filters.user} />
      </label>
      <label>
        Request id
        <input name="id" placeholder="req_…" />
      </label>
      <button type="submit">Find</button>
    </form>
  );
}

function Results({ page, filters, cursor }: { page: ReceiptPage; filters: Query; cursor?: string }) {
  if (page.data.length === 0) {
    return (
      <div class="card">
        {cursor || Object.values(filters).some(Boolean) ? (
          <Empty title="No request matches">
            A model or user must match exactly. <a href={href('requests')}>Show all requests</a>.
          </Empty>
        ) : (
          <Empty title="No requests yet">
            Send one from the <a href={href('playground')}>playground</a>, and its receipt will be here.
          </Empty>
        )}
      </div>
    );
  }
  return (
    <>
      <div class="card">
        <Table columns={COLUMNS} rows={page.data} keyOf={({ id }) => id} />
      </div>
      <nav class="pager" aria-label="More requests">
        {cursor && <a href={href('requests', filters)}>Newest</a>}
        {page.has_more && <a href={href('requests', { ...filters, cursor: page.next_cursor })}>Older</a>}
      </nav>
    </>
  );
}
