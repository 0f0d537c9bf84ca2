import type { Cost, ErrorDetail, Metered, Usage } from './replies.js';

export interface ErrorFacts extends Metered {
  error?: Partial<ErrorDetail>;
  status?: number;
  requestId?: string;
  retryAfterMs?: number;
  cause?: unknown;
}

/** The base of every failure of a call. Fields are set when the gateway supplied them. */
export class RoadieError extends Error {
  override name = 'RoadieError';
  readonly status?: number;
  readonly type?: string;
  readonly code?: string;
  readonly param?: string;
  readonly requestId?: string;
  readonly retryAfterMs?: number;
  readonly usage?: Usage;
  readonly cost?: Cost;

  constructor(message: string, facts: ErrorFacts = {}) {
    super(message, facts.cause === undefined ? undefined : { cause: facts.cause });
    this.status = facts.status;
    this.type = facts.error?.type;
    this.code = facts.error?.code;
    this.param = facts.error?.param;
    this.requestId = facts.error?.request_id ?? facts.requestId;
    this.retryAfterMs = facts.retryAfterMs;
    this.usage = facts.usage;
    this.cost = facts.cost;
  }
}

/** Named like the error of an aborted `fetch`, which callers already test for. */
export class APIUserAbortError extends RoadieError {
  override name = 'AbortError';
}

/** The gateway was not reached, or its reply was cut or unreadable. */
export class APIConnectionError extends RoadieError {
  override name = 'APIConnectionError';
}

/** A deadline passed, here or in the gateway. */
export class APIConnectionTimeoutError extends APIConnectionError {
  override name = 'APIConnectionTimeoutError';
}

/** The gateway answered with an error status or an `error` frame. */
export class APIError extends RoadieError {
  override name = 'APIError';
}

export class InvalidRequestError extends APIError {
  override name = 'InvalidRequestError';
}

export class AuthenticationError extends APIError {
  override name = 'AuthenticationError';
}

export class BudgetError extends APIError {
  override name = 'BudgetError';
}

export class PermissionDeniedError extends APIError {
  override name = 'PermissionDeniedError';
}

export class NotFoundError extends APIError {
  override name = 'NotFoundError';
}

export class IdempotencyError extends APIError {
  override name = 'IdempotencyError';
}

export class RateLimitError extends APIError {
  override name = 'RateLimitError';
}

export class ProviderError extends APIError {
  override name = 'ProviderError';
}

export class InternalServerError extends APIError {
  override name = 'InternalServerError';
}

/** The request was stopped with `requests.cancel`. */
export class RequestCancelledError extends APIError {
  override name = 'RequestCancelledError';
}

const BY_CODE = new Map<unknown, typeof RoadieError>([
  ['timeout', APIConnectionTimeoutError],
  ['request_cancelled', RequestCancelledError],
]);

const CLASSES: [type: string, statuses: number[], typeof RoadieError][] = [
  ['invalid_request_error', [400, 413], InvalidRequestError],
  ['authentication_error', [401], AuthenticationError],
  ['budget_error', [402], BudgetError],
  ['permission_error', [403], PermissionDeniedError],
  ['not_found_error', [404], NotFoundError],
  ['idempotency_error', [409], IdempotencyError],
  ['rate_limit_error', [429], RateLimitError],
  ['provider_error', [], ProviderError],
  ['internal_error', [500, 503], InternalServerError],
];

/** The error for an envelope or an `error` frame. A proxy's own error page has only a status to go by. */
export function errorFor(facts: ErrorFacts): RoadieError {
  const { error, status = 0 } = facts;
  const row = CLASSES.find(([type, statuses]) => (error ? type === error.type : statuses.includes(status)));
  const Class = BY_CODE.get(error?.code) ?? row?.[2] ?? APIError;
  return new Class(error?.message ?? `HTTP ${status}, without the gateway's error body.`, facts);
}
