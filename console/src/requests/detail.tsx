import { useState } from 'preact/hooks';
import type { Attempt, Receipt } from 'roadie-client';
import { count, duration, moment, plural, price } from '../format.js';
import { href } from '../route.js';
import { Await, Empty, Facts, Heading, Panel, Problem, Tag } from '../ui/parts.js';
import { CancelButton } from './cancel.js';
import { Ticket, useReceipt } from './ticket.js';

export function RequestPage({ id }: { id: string }) {
  const loaded = useReceipt(id);
  const [error, setError] = useState<Error>();
  const open = loaded.value?.status === 'open';
  return (
    <>
      <Heading title="Request" about={<a href={href('requests')}>All requests</a>}>
        {open && <CancelButton id={id} onEnded={loaded.reload} onFailed={setError} />}
      </Heading>
      {open && <Problem error={error} />}
      <Await loaded={loaded}>
        {(receipt) => (
          <>
            <Ticket receipt={receipt} />
            <div class="pair">
              <Attempts attempts={receipt.attempts} />
              <Details receipt={receipt} />
            </div>
            <details class="card">
              <summary>The receipt as JSON</summary>
              <pre>{JSON.stringify(receipt, null, 2)}</pre>
            </details>
          </>
        )}
      </Await>
    </>
  );
}

function Attempts({ attempts }: { attempts: Attempt[] }) {
  return (
    <Panel title="Attempts" aside={plural(attempts.length, 'attempt')}>
      {attempts.length === 0 && <Empty title="No attempt">No call to a provider is recorded.</Empty>}
      <ol class="attempts">
        {attempts.map(({ model, result, status, usage, cost, duration_ms, provider_request_id }, index) => (
          <li key={index}>
            <h3>
              {model} <Tag tone={toneOf(result)}>{result}</Tag>
            </h3>
            <Facts
              facts={[
                ['HTTP status', status],
                ['Duration', duration(duration_ms)],
                ['Tokens', usage && `${count(usage.input_tokens)} in, ${count(usage.output_tokens)} out`],
                ['Cost', usage ? price(cost) : 'No charge'],
                ['Provider’s id', provider_request_id],
              ]}
            />
          </li>
        ))}
      </ol>
    </Panel>
  );
}

function toneOf(result: string): string {
  if (result === 'closed' || result === 'cancelled') return 'client_disconnected';
  return result === 'ok' || result === 'open' ? result : 'failed';
}

function Details({ receipt }: { receipt: Receipt }) {
  const { key, user, metadata, outcome, reason } = receipt;
  return (
    <Panel title="Details">
      <div class="details">
        <Facts
          facts={[
            ['Started', moment(receipt.timings.started_at)],
            ['Operation', receipt.operation],
            ['Asked for', receipt.requested_model],
            ['Outcome', outcome && <code>{reason ? `${outcome} (${reason})` : outcome}</code>],
            ['Project', key.project],
            ['Key', `${key.name} (${key.id})`],
            ['User', user && <a href={href('requests', { user: user.id })}>{user.id}</a>],
            ['Plan', user?.plan],
            ['Correction', receipt.revision ? 'Replaces a record made when the worker seemed dead' : undefined],
            ['Metadata', metadata && <pre>{JSON.stringify(metadata, null, 2)}</pre>],
          ]}
        />
      </div>
    </Panel>
  );
}
