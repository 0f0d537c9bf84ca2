import { useState } from 'preact/hooks';
import type { Receipt } from 'roadie-client';
import { duration, plural } from '../format.js';
import { useLoad } from '../load.js';
import { href } from '../route.js';
import { Await, Empty, Heading, Panel, Problem, Tag } from '../ui/parts.js';
import { type Column, Table } from '../ui/table.js';
import { CancelButton } from './cancel.js';
import { METERED, PARTIES, REQUEST, RequestLink } from './columns.js';

const SHOWN = 200;

export function Live() {
  const [paused, setPaused] = useState(false);
  const [last, setLast] = useState<{ ended?: Receipt; error?: Error }>({});
  const open = useLoad(
    'open',
    async (roadie, options) => ({
      ...(await roadie.requests.list({ status: 'open', order: 'oldest', limit: SHOWN }, options)),
      at: Date.now(),
    }),
    () => !paused,
  );

  function togglePause() {
    setPaused(!paused);
    if (paused) open.reload();
  }

  function onEnded(ended: Receipt) {
    setLast({ ended });
    open.reload();
  }

  const age = ({ timings }: Receipt) => Math.max(0, (open.value?.at ?? 0) - Date.parse(timings.started_at));
  const columns: Column<Receipt>[] = [
    REQUEST,
    ...PARTIES,
    { name: 'Open for', kind: 'figure', cell: (receipt) => duration(age(receipt)) },
    ...METERED,
    {
      name: 'Action',
      kind: 'figure',
      cell: ({ id }) => <CancelButton id={id} onEnded={onEnded} onFailed={(error) => setLast({ error })} />,
    },
  ];

  return (
    <>
      <Heading title="Live" about="Your project’s open requests on every worker, oldest first.">
        <button type="button" onClick={togglePause}>
          {paused ? 'Resume' : 'Pause'}
        </button>
      </Heading>
      <Problem error={last.error} />
      <p class="status" role="status">
        {last.ended && <Ended receipt={last.ended} />}
      </p>
      <Await loaded={open}>
        {({ data, has_more }) => (
          <Panel
            title={has_more ? `The oldest ${SHOWN} open requests` : plural(data.length, 'open request')}
            aside={paused || open.error ? 'Not updating' : <Tag tone="open">Updates every second</Tag>}
          >
            {data.length > 0 ? (
              <Table columns={columns} rows={data} keyOf={({ id }) => id} />
            ) : (
              <Empty title="Nothing is streaming">
                A request shows here while it runs. Start one in the <a href={href('playground')}>playground</a>.
              </Empty>
            )}
          </Panel>
        )}
      </Await>
    </>
  );
}

function Ended({ receipt }: { receipt: Receipt }) {
  return (
    <>
      Request <RequestLink id={receipt.id} /> {receipt.reason === 'cancelled' ? 'was cancelled.' : 'had already ended.'}
    </>
  );
}
