import type { Receipt } from 'roadie-client';
import { charge, count, duration, price } from '../format.js';
import { type Loaded, useLoad } from '../load.js';
import { REASONS } from '../outcomes.js';
import { href } from '../route.js';
import { Facts, OutcomeTag } from '../ui/parts.js';

/** Follows a request until it is final. */
export function useReceipt(id: string): Loaded<Receipt> {
  return useLoad(
    id,
    (roadie, options) => roadie.requests.get(id, options),
    (receipt) => receipt?.status === 'open',
  );
}

const optional = (tokens?: number) => (tokens === undefined ? undefined : count(tokens));

/** How a request ended and what it cost. */
export function Ticket({ receipt }: { receipt: Receipt }) {
  const { id, usage, timings, reason } = receipt;
  return (
    <section class="ticket" aria-label="Receipt">
      <div class="stub">
        <h2>Receipt</h2>
        <strong>{charge(receipt)}</strong>
        <OutcomeTag receipt={receipt} />
      </div>
      <div class="lines">
        <Facts
          facts={[
            ['Model', receipt.model ?? receipt.requested_model],
            ['Input tokens', optional(usage?.input_tokens)],
            ['Cache reads', optional(usage?.cached_input_tokens)],
            ['Cache writes', optional(usage?.cache_write_tokens)],
            ['Output tokens', optional(usage?.output_tokens)],
            ['Reasoning', optional(usage?.reasoning_tokens)],
            [
              'Counted by',
              usage?.total_tokens ? { provider: 'Provider', estimated: 'Estimate' }[usage.source] : undefined,
            ],
            ['First event', duration(timings.first_event_ms)],
            ['Duration', duration(timings.duration_ms)],
            ['Counted against budgets', receipt.spent && price(receipt.spent)],
          ]}
        />
        <p class="note">
          <a class="mono" href={href('requests', { id })}>
            {id}
          </a>
          {reason && <span>{REASONS[reason] ?? reason}</span>}
        </p>
      </div>
    </section>
  );
}
