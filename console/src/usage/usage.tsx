import type { UsageRow } from 'roadie-client';
import { count, dollars, knownUsd, percent, plural, spend, sum } from '../format.js';
import { useLoad } from '../load.js';
import { OUTCOME_LABELS, OUTCOMES } from '../outcomes.js';
import { href, type Query } from '../route.js';
import { Await, Empty, Heading } from '../ui/parts.js';
import { DayChart, type Measure, type Series } from './day-chart.js';
import { RankingChart } from './ranking.js';
import { loadReport, type Report } from './report.js';

const RANGES = [7, 30, 90];
const DEFAULT_RANGE = 30;
const COLOURED_MODELS = 4;
const OTHER = 'series-other';

const requestsOf = (row: UsageRow) => row.requests;

const SPEND: Measure = {
  of: knownUsd,
  text: spend,
  tick: dollars,
  unit: 1e-9,
  partial: (row) => row.unpriced_requests > 0,
};
const REQUESTS: Measure = { of: requestsOf, text: (rows) => count(sum(rows, requestsOf)), tick: count, unit: 1 };

export function Usage({ query }: { query: Query }) {
  const { model, user } = query;
  const range = RANGES.find((days) => String(days) === query.days) ?? DEFAULT_RANGE;
  const report = useLoad(href('usage', query), (roadie, options) =>
    loadReport(roadie, range, { model, user }, options),
  );
  return (
    <>
      <Heading title="Usage" about="What your project’s finished requests cost and how they ended, by UTC day.">
        <nav class="segments" aria-label="Range">
          {RANGES.map((days) => (
            <a key={days} href={href('usage', { ...query, days: String(days) })} aria-current={days === range}>
              {days} days
            </a>
          ))}
        </nav>
        <button type="button" onClick={report.reload}>
          Refresh
        </button>
      </Heading>
      {(model || user) && (
        <p class="status">
          Only <strong>{[model, user].filter(Boolean).join(' and ')}</strong>.{' '}
          <a href={href('requests', { model, user })}>See these requests</a> or{' '}
          <a href={href('usage', { days: query.days })}>show everything</a>.
        </p>
      )}
      <Await loaded={report}>
        {(found) =>
          found.total.requests > 0 ? (
            <Charts report={found} query={query} />
          ) : (
            <div class="card">
              <Empty title={`No usage in the last ${range} days`}>
                Charts appear once a request has ended. Send one from the <a href={href('playground')}>playground</a>.
              </Empty>
            </div>
          )
        }
      </Await>
    </>
  );
}

function Charts({ report, query }: { report: Report; query: Query }) {
  const { days, byDayAndModel, byDayAndOutcome } = report;
  const coloured = report.model.entries.flatMap(({ row }) => row.model ?? []).slice(0, COLOURED_MODELS);
  const toneOf = ({ model = '' }: UsageRow) => (coloured.includes(model) ? `series-${coloured.indexOf(model)}` : OTHER);
  const models: Series[] = [
    ...coloured.map((label, index) => ({ label, tone: `series-${index}` })),
    { label: 'Other', tone: OTHER },
  ].map((series) => ({ ...series, rows: byDayAndModel.filter((row) => toneOf(row) === series.tone) }));
  const outcomes: Series[] = OUTCOMES.map((outcome) => ({
    label: OUTCOME_LABELS[outcome],
    tone: outcome,
    rows: byDayAndOutcome.filter((row) => row.outcome === outcome),
  }));
  const used = ({ rows }: Series) => rows.length > 0;
  return (
    <>
      <Totals report={report} />
      <div class="pair">
        <DayChart title="Spend by day" days={days} series={models.filter(used)} measure={SPEND} />
        <DayChart title="Outcomes by day" days={days} series={outcomes.filter(used)} measure={REQUESTS} />
        <RankingChart party="model" ranking={report.model} query={query} toneOf={toneOf} />
        <RankingChart party="user" ranking={report.user} query={query} />
      </div>
    </>
  );
}

function Totals({ report: { total, byDayAndOutcome } }: { report: Report }) {
  const completed = sum(byDayAndOutcome, (row) => (row.outcome === 'ok' ? row.requests : 0));
  const unpriced = total.unpriced_requests;
  const tiles = [
    [
      'Spend',
      spend([total]),
      unpriced ? `Leaves out ${plural(unpriced, 'request')} with no price` : 'Every request is priced',
    ],
    ['Requests', count(total.requests), `${count(total.estimated_requests)} with estimated usage`],
    ['Completed', percent(completed, total.requests), `${count(total.requests - completed)} ended another way`],
    ['Tokens', count(total.total_tokens), `${count(total.input_tokens)} in, ${count(total.output_tokens)} out`],
  ];
  return (
    <dl class="card totals">
      {tiles.map(([name, figure, note]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd class="figure">{figure}</dd>
          <dd class="note">{note}</dd>
        </div>
      ))}
    </dl>
  );
}
