/** The small pieces that every page uses. */

import type { ComponentChildren } from 'preact';
import { type Receipt, RoadieError } from 'roadie-client';
import type { Loaded } from '../load.js';
import { OUTCOME_LABELS } from '../outcomes.js';

interface Titled {
  title: string;
  children?: ComponentChildren;
}

export function Brand() {
  return (
    <span class="brand">
      <img src="console/icon.svg" alt="" width={26} height={26} />
      Roadie
    </span>
  );
}

export function Heading({ title, about, children }: Titled & { about: ComponentChildren }) {
  return (
    <div class="heading">
      <div>
        <h1>{title}</h1>
        <p>{about}</p>
      </div>
      <div class="actions">{children}</div>
    </div>
  );
}

export function Panel({ title, aside, children }: Titled & { aside?: ComponentChildren }) {
  return (
    <section class="card panel" aria-label={title}>
      <header>
        <h2>{title}</h2>
        <span class="note">{aside}</span>
      </header>
      {children}
    </section>
  );
}

export function Empty({ title, children }: Titled) {
  return (
    <div class="empty">
      <strong>{title}</strong>
      <p>{children}</p>
    </div>
  );
}

export function Problem({ error, retry }: { error?: Error; retry?: () => void }) {
  if (!error) return null;
  return (
    <div class="problem" role="alert">
      <p>
        {error.message} {error instanceof RoadieError && error.code && <code>{error.code}</code>}
      </p>
      {retry && (
        <button type="button" onClick={retry}>
          Try again
        </button>
      )}
    </div>
  );
}

/** After a failure, what was loaded before stays under the error. */
export function Await<T>({ loaded, children }: { loaded: Loaded<T>; children: (value: T) => ComponentChildren }) {
  const { value, error, reload } = loaded;
  return (
    <>
      <Problem error={error} retry={reload} />
      {value === undefined ? !error && <p class="loading">Loading…</p> : children(value)}
    </>
  );
}

export function Tag({ tone, children }: { tone: string; children: ComponentChildren }) {
  return (
    <span class="tag" data-tone={tone}>
      {children}
    </span>
  );
}

export function OutcomeTag({ receipt: { outcome, reason } }: { receipt: Receipt }) {
  if (!outcome) return <Tag tone="open">Open</Tag>;
  return <Tag tone={outcome}>{reason === 'cancelled' ? 'Cancelled' : OUTCOME_LABELS[outcome]}</Tag>;
}

/** A fact with no value is left out. */
export function Facts({ facts }: { facts: [name: string, value: ComponentChildren][] }) {
  const known = facts.filter(([, value]) => value !== undefined);
  return (
    <dl class="facts">
      {known.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}
