import { useEffect, useState } from 'preact/hooks';
import { NotFoundError } from 'roadie-client';
import { plural } from '../format.js';
import { Ticket, useReceipt } from '../requests/ticket.js';
import { href } from '../route.js';
import { useSession } from '../session.js';
import { Await, Empty, Panel, Problem, Tag } from '../ui/parts.js';
import { Composer, type Draft, FIRST_DRAFT, paramsOf } from './composer.js';
import { FrameList, Timeline } from './frames.js';
import { Run, useWatch } from './run.js';
import { Scroller } from './scroller.js';

const STATES: Record<Run['state'], [tone: string, label: string]> = {
  waiting: ['open', 'Waiting for the model'],
  streaming: ['open', 'Streaming'],
  finished: ['ok', 'Finished'],
  stopped: ['client_disconnected', 'Stopped'],
  failed: ['failed', 'Ended with an error'],
};

/** What the playground remembers while another page is open. Signing out stops its run. */
export function useBench() {
  const { roadie } = useSession();
  const [draft, setDraft] = useState(FIRST_DRAFT);
  const [run, setRun] = useState<Run>();
  useEffect(() => () => run?.stop(), [run]);
  return {
    draft,
    run,
    edit: (change: Partial<Draft>) => setDraft((before) => ({ ...before, ...change })),
    send: () => setRun(new Run(roadie, paramsOf(draft))),
  };
}

export function Playground({ bench: { draft, run, edit, send } }: { bench: ReturnType<typeof useBench> }) {
  useWatch(run);
  return (
    <>
      <h1 class="unseen">Playground</h1>
      <Composer draft={draft} running={run?.active ?? false} onEdit={edit} onSend={send} onStop={() => run?.stop()} />
      <Problem error={run?.error} />
      <div class="pair stage" key={run?.startedAt}>
        <Answer run={run} />
        <Panel title="Frames" aside={run && plural(run.frames.length, 'frame')}>
          {run?.frames.length ? (
            <>
              <Timeline frames={run.frames} />
              <FrameList frames={run.frames} />
            </>
          ) : (
            <Empty title="Nothing on the wire">Each frame shows here as it was sent, with the time it arrived.</Empty>
          )}
        </Panel>
      </div>
      {run?.requestId && !run.active ? <RunReceipt id={run.requestId} /> : <NoReceipt run={run} />}
    </>
  );
}

function Answer({ run }: { run?: Run }) {
  if (!run) {
    return (
      <Panel title="Answer">
        <Empty title="Ready for a sound check">
          <code>demo/echo</code> repeats your prompt and needs no account. For a real model, type{' '}
          <code>provider/model</code>.
        </Empty>
      </Panel>
    );
  }
  const [tone, label] = STATES[run.state];
  const status = (
    <span role="status">
      <Tag tone={tone}>{run.finishReason && run.finishReason !== 'stop' ? `${label}: ${run.finishReason}` : label}</Tag>
    </span>
  );
  return (
    <Panel title="Answer" aside={status}>
      <Scroller label="Answer text">
        <div class="answer" data-active={run.active}>
          {run.answer.blocks.map((block, index) => (
            <div key={index}>{block}</div>
          ))}
        </div>
      </Scroller>
    </Panel>
  );
}

function RunReceipt({ id }: { id: string }) {
  const loaded = useReceipt(id);
  if (loaded.error instanceof NotFoundError) {
    return <p class="blank-ticket">No receipt: the gateway refused this request before it called a provider.</p>;
  }
  return <Await loaded={loaded}>{(receipt) => <Ticket receipt={receipt} />}</Await>;
}

function NoReceipt({ run }: { run?: Run }) {
  if (!run || run.active) return <p class="blank-ticket">The receipt prints here when the stream ends.</p>;
  return (
    <p class="blank-ticket">
      This ended before the gateway sent the request’s id. If it was admitted, its receipt is under{' '}
      <a href={href('requests')}>Requests</a>.
    </p>
  );
}
