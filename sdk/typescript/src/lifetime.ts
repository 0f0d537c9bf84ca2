import { APIConnectionError, APIConnectionTimeoutError, APIUserAbortError, RoadieError } from './errors.js';
import type { RequestOptions } from './params.js';

/** Longer delays overflow `setTimeout`, which then fires at once. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

/** One call's signal and deadline, joined. The first to fire decides the error. Always `end` it. */
export class Lifetime {
  requestId?: string;
  readonly #controller = new AbortController();
  readonly #callerSignal?: AbortSignal;
  readonly #timer?: ReturnType<typeof setTimeout>;
  readonly #deadline: number;

  constructor({ signal, timeoutMs }: RequestOptions) {
    if (timeoutMs !== undefined) {
      if (!(typeof timeoutMs === 'number' && timeoutMs > 0 && timeoutMs <= MAX_TIMEOUT_MS)) {
        throw new RangeError(`timeoutMs must be a number above 0 and at most ${MAX_TIMEOUT_MS}.`);
      }
      this.#timer = setTimeout(() => {
        const message = `The request did not finish within ${timeoutMs} ms.`;
        this.#controller.abort(new APIConnectionTimeoutError(message, { requestId: this.requestId }));
      }, timeoutMs);
    }
    this.#deadline = performance.now() + (timeoutMs ?? Infinity);
    this.#callerSignal = signal;
    if (signal?.aborted) this.abort();
    else signal?.addEventListener('abort', this.abort);
  }

  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  get remainingMs(): number {
    return this.#deadline - performance.now();
  }

  readonly abort = (): void => {
    const facts = { requestId: this.requestId, cause: this.#callerSignal?.reason };
    this.#controller.abort(new APIUserAbortError('The request was aborted.', facts));
  };

  end(): void {
    clearTimeout(this.#timer);
    this.#callerSignal?.removeEventListener('abort', this.abort);
  }

  /** Waits for work that does not watch the signal itself. */
  race<T>(work: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const stop = () => reject(this.signal.reason);
      if (this.signal.aborted) stop();
      this.signal.addEventListener('abort', stop);
      work.then(resolve, reject).finally(() => this.signal.removeEventListener('abort', stop));
    });
  }

  async sleep(ms: number): Promise<void> {
    let timer: ReturnType<typeof setTimeout> | undefined;
    try {
      await this.race(new Promise((resolve) => (timer = setTimeout(resolve, ms))));
    } finally {
      clearTimeout(timer);
    }
  }

  /** Our error for one that came out of the network. */
  explain(cause: unknown, message: string): RoadieError {
    if (this.signal.aborted) return this.signal.reason;
    return cause instanceof RoadieError ? cause : new APIConnectionError(message, { requestId: this.requestId, cause });
  }
}
