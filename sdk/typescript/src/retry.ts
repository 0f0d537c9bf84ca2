/** A call that is charged is sent again only when the failed attempt cannot have been charged. */

import type { RoadieError } from './errors.js';

const MAX_WAIT_MS = 60_000;

/** Node.js names these causes. A browser names none, so there a request may always have been sent. */
const NEVER_SENT = new Set(['ECONNREFUSED', 'ENOTFOUND', 'EAI_AGAIN', 'UND_ERR_CONNECT_TIMEOUT']);

const PROVIDER_REFUSED = new Set(['provider_unavailable', 'provider_rate_limited']);

function mayRepeat(error: RoadieError, charged: boolean): boolean {
  const { status } = error;
  if (status === undefined) {
    const failure = error.cause as { cause?: { code?: string } } | undefined;
    return !charged || NEVER_SENT.has(failure?.cause?.code ?? '');
  }
  if (status === 429) return true;
  if (!charged) return status === 408 || status >= 500;
  // The gateway's own 503 is a refusal at the door. A proxy's may come after the request went through.
  return (status === 503 && error.type !== undefined) || (status === 502 && PROVIDER_REFUSED.has(error.code ?? ''));
}

/** How long to wait before retry number `retries + 1`, or `undefined` to give up. */
export function retryDelayMs(error: RoadieError, charged: boolean, retries: number): number | undefined {
  if (!mayRepeat(error, charged) || (error.retryAfterMs ?? 0) > MAX_WAIT_MS) return undefined;
  const backoff = Math.min(500 * 2 ** retries, 8000);
  return (error.retryAfterMs ?? backoff / 2) + (Math.random() * backoff) / 2;
}

/** `Retry-After` holds seconds or an HTTP date. */
export function parseRetryAfter(header: string | null): number | undefined {
  if (!header) return undefined;
  const seconds = Number(header);
  const ms = Number.isNaN(seconds) ? Date.parse(header) - Date.now() : seconds * 1000;
  return Number.isNaN(ms) ? undefined : Math.max(ms, 0);
}
