import type { UsageRow } from 'roadie-client';
import { count, knownUsd, percent, spend } from '../format.js';
import { OUTCOME_LABELS, OUTCOMES } from '../outcomes.js';
import { href, type Query } from '../route.js';
import { Panel } from '../ui/parts.js';
import { type Column, Table } from '../ui/table.js';
import type { Party, Ranking } from './report.js';

type Entry = Ranking['entries'][number];

interface Props {
  party: Party;
  ranking: Ranking;
  query: Query;
  toneOf?: (row: UsageRow) => string;
}

/** Spend and outcomes of the dearest models or users. A name narrows the whole page to it. */
export function RankingChart({ party, ranking: { entries, hasMore }, query, toneOf }: Props) {
  const dearest = Math.max(...entries.map(({ row }) => knownUsd(row)));

  function name({ row }: Entry) {
    const id = row[party];
    if (!id) return <span class="note">No {party}</span>;
    return (
      <a href={href('usage', { ...query, [party]: id })} title={id}>
        {id}
      </a>
    );
  }

  const spending = ({ row }: Entry) => (
    <div class="meter money">
      <div>
        <i data-tone={toneOf?.(row) ?? 'series-0'} style={{ width: percent(knownUsd(row), dearest || 1) }} />
      </div>
      <span>{spend([row])}</span>
    </div>
  );

  const columns: Column<Entry>[] = [
    { name: party === 'model' ? 'Model' : 'User', kind: 'name', cell: name },
    { name: 'Spend', cell: spending },
    { name: 'Outcomes of requests', cell: (entry) => <OutcomeBar {...entry} /> },
  ];
  return (
    <Panel title={`By ${party}`} aside={hasMore && `The ${entries.length} with the most spend`}>
      <Table columns={columns} rows={entries} keyOf={({ row }) => row[party] ?? ''} />
    </Panel>
  );
}

function OutcomeBar({ row, outcomes }: Entry) {
  const parts = OUTCOMES.flatMap((outcome) =>
    outcomes.filter((each) => each.outcome === outcome).map(({ requests }) => ({ outcome, requests })),
  );
  const told = parts.map(({ outcome, requests }) => `${OUTCOME_LABELS[outcome]}: ${count(requests)}`).join(', ');
  return (
    <div class="meter">
      <div role="img" aria-label={told} title={told}>
        {parts.map(({ outcome, requests }) => (
          <i key={outcome} data-tone={outcome} style={{ width: percent(requests, row.requests) }} />
        ))}
      </div>
      <span>{count(row.requests)}</span>
    </div>
  );
}
