import { Credentials, type GetToken } from './credentials.js';
import { errorFor, RoadieError } from './errors.js';
import { Lifetime } from './lifetime.js';
import type { CreateOptions, RequestOptions } from './params.js';
import { parseRetryAfter, retryDelayMs } from './retry.js';

export interface ClientOptions {
  /** A secret key or a client token. Default: `ROADIE_API_KEY`. */
  apiKey?: string;
  /** In place of `apiKey`: called for the first client token, and again whenever one expires. */
  getToken?: GetToken;
  /** With or without `/v1`. Default: `ROADIE_BASE_URL`, then `http://127.0.0.1:8080`. */
  baseURL?: string;
  /** The deadline of calls that set none. */
  timeoutMs?: number;
  /** Default: 2. */
  maxRetries?: number;
  /** Accepts a secret key in a browser, for a page where the key's owner types it in. */
  dangerouslyAllowSecretKey?: boolean;
  fetch?: typeof fetch;
}

export interface Call {
  method: 'GET' | 'POST';
  path: string;
  query?: object;
  body?: object;
  accept?: string;
  /** It reaches a model, so sending it twice may cost twice. */
  charged?: boolean;
}

function env(name: string): string | undefined {
  return (globalThis as { process?: { env?: Record<string, string> } }).process?.env?.[name] || undefined;
}

function apiRoot(baseURL: string): string {
  const page = baseURL.startsWith('/') ? globalThis.location?.href : undefined;
  if (!page && !/^https?:\/\//i.test(baseURL)) throw new TypeError('baseURL must start with http:// or https://.');
  const url = new URL(baseURL, page);
  return `${url.origin}${url.pathname.replace(/(\/v1)?\/*$/, '')}/v1`;
}

async function statusError(response: Response, requestId?: string): Promise<RoadieError> {
  const body = await response.json().catch(() => undefined);
  return errorFor({
    error: typeof body?.error?.message === 'string' ? body.error : undefined,
    status: response.status,
    requestId,
    retryAfterMs: parseRetryAfter(response.headers.get('retry-after')),
  });
}

/** Sends calls, with credentials, deadlines and retries. Nothing is retried once a successful reply has begun. */
export class Transport {
  readonly #root: string;
  readonly #credentials: Credentials;
  readonly #options: ClientOptions;

  constructor(options: ClientOptions) {
    if (options.apiKey && options.getToken) throw new TypeError('Pass apiKey or getToken, not both.');
    const source = options.getToken ?? options.apiKey ?? env('ROADIE_API_KEY');
    if (!source) throw new TypeError('Pass apiKey or getToken, or set ROADIE_API_KEY.');
    this.#credentials = new Credentials(source, options.dangerouslyAllowSecretKey === true);
    this.#root = apiRoot(options.baseURL ?? env('ROADIE_BASE_URL') ?? 'http://127.0.0.1:8080');
    this.#options = options;
  }

  begin({ signal, timeoutMs = this.#options.timeoutMs }: RequestOptions): Lifetime {
    return new Lifetime({ signal, timeoutMs });
  }

  async json<T>(call: Call, options: CreateOptions = {}): Promise<T> {
    const lifetime = this.begin(options);
    try {
      const response = await this.open(call, options, lifetime);
      return await response.json().catch((cause) => {
        throw lifetime.explain(cause, 'The reply was cut short, or is not JSON.');
      });
    } finally {
      lifetime.end();
    }
  }

  /** A successful response, with its body unread. */
  async open(call: Call, options: CreateOptions, lifetime: Lifetime): Promise<Response> {
    const maxRetries = options.maxRetries ?? this.#options.maxRetries ?? 2;
    const body = call.body && JSON.stringify(call.body);
    const headers = new Headers({ Accept: call.accept ?? 'application/json' });
    if (body) headers.set('Content-Type', 'application/json');
    if (options.idempotencyKey !== undefined) headers.set('Idempotency-Key', options.idempotencyKey);

    for (let retries = 0, refreshed = false; ; ) {
      lifetime.signal.throwIfAborted();
      const credential = await this.#credentials.get((token) => lifetime.race(token));
      headers.set('Authorization', `Bearer ${credential}`);
      const result = await this.#attempt(call, new Headers(headers), body, lifetime);
      if (!(result instanceof RoadieError)) return result;
      lifetime.signal.throwIfAborted();
      if (result.status === 401 && !refreshed && this.#credentials.discard(credential)) {
        refreshed = true;
        continue;
      }
      const delayMs = retries < maxRetries ? retryDelayMs(result, call.charged === true, retries++) : undefined;
      if (delayMs === undefined || delayMs >= lifetime.remainingMs) throw result;
      await lifetime.sleep(delayMs);
    }
  }

  async #attempt(
    { method, path, query = {} }: Call,
    headers: Headers,
    body: string | undefined,
    lifetime: Lifetime,
  ): Promise<Response | RoadieError> {
    const url = new URL(this.#root + path);
    for (const [name, value] of Object.entries(query)) {
      if (value !== undefined && value !== null) url.searchParams.set(name, String(value));
    }
    const { remainingMs, signal } = lifetime;
    if (remainingMs < Infinity) headers.set('X-Timeout-Ms', String(Math.max(1, Math.ceil(remainingMs))));
    lifetime.requestId = undefined;
    let response: Response;
    try {
      // Called unbound: a browser's `fetch` refuses any other `this`.
      const send = this.#options.fetch ?? fetch;
      response = await send(url.href, { method, headers, body, signal, redirect: 'manual' });
    } catch (cause) {
      const hint = globalThis.location ? " Is this page's origin in its cors_origins?" : '';
      return lifetime.explain(cause, `No answer from the gateway at ${url.origin}.${hint}`);
    }
    lifetime.requestId = response.headers.get('x-request-id') ?? undefined;
    if (response.ok) return response;
    const error = await statusError(response, lifetime.requestId);
    // The gateway marks a failure that used tokens, such as a refusal after an earlier target had begun.
    if (response.headers.get('x-should-retry') === 'false') throw error;
    return error;
  }
}
