/** Asks `/v1/usage` for everything that the usage page draws. */

import type { RequestOptions, Roadie, UsageGroup, UsageQuery, UsageRow } from 'roadie-client';
import { knownUsd } from '../format.js';

const DAY_MS = 86_400_000;
const MOST_ROWS = 100_000;
const RANKED = 10;
const SPLIT_ROWS = 60;

export type Party = 'model' | 'user';

export interface Ranking {
  /** The dearest first. */
  entries: { row: UsageRow; outcomes: UsageRow[] }[];
  hasMore: boolean;
}

export interface Report {
  days: string[];
  total: UsageRow;
  byDayAndModel: UsageRow[];
  byDayAndOutcome: UsageRow[];
  model: Ranking;
  user: Ranking;
}

type Ask = (groups: UsageGroup[], extra?: UsageQuery) => ReturnType<Roadie['usage']['get']>;

export async function loadReport(
  roadie: Roadie,
  dayCount: number,
  filters: UsageQuery,
  options: RequestOptions,
): Promise<Report> {
  const now = Date.now();
  const days = Array.from({ length: dayCount }, (_, index) =>
    new Date(now - (dayCount - 1 - index) * DAY_MS).toISOString().slice(0, 10),
  );
  const ask: Ask = (group_by, extra) =>
    roadie.usage.get({ ...filters, from: days[0], to: days.at(-1), group_by, ...extra }, options);
  const [models, outcomes, model, user] = await Promise.all([
    ask(['day', 'model'], { limit: MOST_ROWS }),
    ask(['day', 'outcome']),
    rank(ask, 'model'),
    rank(ask, 'user'),
  ]);
  return { days, total: outcomes.total, byDayAndModel: models.data, byDayAndOutcome: outcomes.data, model, user };
}

async function rank(ask: Ask, party: Party): Promise<Ranking> {
  const [top, split] = await Promise.all([
    ask([party], { limit: RANKED }),
    ask([party, 'outcome'], { limit: SPLIT_ROWS }),
  ]);
  top.data.sort((a, b) => knownUsd(b) - knownUsd(a) || b.requests - a.requests);

  async function entry(row: UsageRow) {
    // A list that was cut has lost its cheapest groups, and failures are the cheapest of all.
    const own = split.has_more && row[party] ? await ask(['outcome'], { [party]: row[party] }) : undefined;
    return { row, outcomes: own?.data ?? split.data.filter((each) => each[party] === row[party]) };
  }

  return { entries: await Promise.all(top.data.map(entry)), hasMore: top.has_more };
}
