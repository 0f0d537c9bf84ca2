/** Lists of receipts, and usage totals. */

import type { Cost, Outcome, Receipt } from './replies.js';

export interface Filters {
  /** The first UTC day, as `YYYY-MM-DD`. */
  from?: string;
  /** The last UTC day, included. */
  to?: string;
  /** A key's id. */
  key?: string;
  user?: string;
  model?: string;
  outcome?: Outcome;
  limit?: number;
}

export interface RequestsQuery extends Filters {
  /** Default: `final`. */
  status?: 'final' | 'open';
  /** Default: `oldest`. */
  order?: 'oldest' | 'newest';
  cursor?: string;
}

export interface ReceiptPage {
  data: Receipt[];
  has_more: boolean;
  /** Also on the last page: asked again later, oldest first, it gives what has been recorded since. */
  next_cursor?: string;
}

export type UsageGroup = 'day' | 'model' | 'key' | 'user' | 'outcome';

export interface UsageQuery extends Filters {
  /** Default: `day`. */
  group_by?: UsageGroup | readonly UsageGroup[];
}

export interface UsageRow {
  day?: string;
  model?: string;
  key?: string;
  key_name?: string;
  user?: string;
  outcome?: Outcome;
  requests: number;
  input_tokens: number;
  output_tokens: number;
  total_tokens: number;
  cached_input_tokens: number;
  cache_write_tokens: number;
  reasoning_tokens: number;
  estimated_requests: number;
  /** Requests with no known price, which `cost` leaves out. */
  unpriced_requests: number;
  cost?: Cost;
  /** What budgets count, which includes earlier attempts. */
  spent?: Cost;
}

export interface UsageReport {
  data: UsageRow[];
  /** Of every group, listed or not. */
  total: UsageRow;
  has_more: boolean;
}
