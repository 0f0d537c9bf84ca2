import { APIConnectionError, APIUserAbortError, errorFor } from './errors.js';
import { FrameParser, MEDIA_TYPES } from './frames.js';
import { Gatherer } from './gather.js';
import type { Lifetime } from './lifetime.js';
import type { ChatStreamParams, StreamOptions } from './params.js';
import type { FinalMessage, StreamEvent } from './replies.js';
import type { Call, Transport } from './transport.js';

/** A `timeout` frame this close to the caller's deadline is that deadline, seen by the gateway first. */
const DEADLINE_SLACK_MS = 250;
/** How long to wait for the body to end after the last event, which lets the connection be used again. */
const DRAIN_MS = 1000;

/** The events of one answer. The request is sent when reading starts, and leaving the loop closes the connection. */
export class ChatStream implements AsyncIterable<StreamEvent> {
  readonly #gatherer = new Gatherer();
  readonly #events: AsyncGenerator<StreamEvent, void>;
  #lifetime?: Lifetime;
  #aborted = false;
  #failure?: unknown;

  constructor(transport: Transport, { framing: inParams, ...params }: ChatStreamParams, options: StreamOptions) {
    const framing = options.framing ?? inParams ?? 'sse';
    if (!Object.hasOwn(MEDIA_TYPES, framing)) throw new TypeError("framing must be 'sse' or 'ndjson'.");
    const body = { ...params, stream: true };
    const call: Call = { method: 'POST', path: '/chat', body, accept: MEDIA_TYPES[framing], charged: true };
    this.#events = this.#run(transport, call, options);
  }

  /** Known by the first event. It names the receipt. */
  get requestId(): string | undefined {
    return this.#lifetime?.requestId;
  }

  /** The text so far. It stays readable after a failure. */
  get text(): string {
    return this.#gatherer.text;
  }

  [Symbol.asyncIterator](): AsyncGenerator<StreamEvent, void> {
    return this.#events;
  }

  /** Closes the connection, as the `signal` would. */
  abort(): void {
    this.#aborted = true;
    this.#lifetime?.abort();
  }

  /** Reads whatever is left. Throws unless the answer is complete, so also after an `error` frame. */
  async finalMessage(): Promise<FinalMessage> {
    while (!(await this.#events.next()).done);
    const { requestId } = this;
    const { terminal } = this.#gatherer;
    if (terminal) return this.#gatherer.result(requestId ?? '', terminal);
    throw this.#failure ?? new APIUserAbortError('The stream was closed before its end.', { requestId });
  }

  async *#run(transport: Transport, call: Call, options: StreamOptions): AsyncGenerator<StreamEvent, void> {
    const lifetime = transport.begin(options);
    this.#lifetime = lifetime;
    if (this.#aborted) lifetime.abort();
    try {
      const response = await transport.open(call, { maxRetries: options.maxRetries }, lifetime);
      yield* this.#read(response, lifetime, options.onFrame);
    } catch (error) {
      this.#failure = error;
      throw error;
    } finally {
      lifetime.end();
      lifetime.abort();
    }
  }

  async *#read(response: Response, lifetime: Lifetime, onFrame: StreamOptions['onFrame']): AsyncGenerator<StreamEvent> {
    const { requestId, signal } = lifetime;
    const mediaType = response.headers.get('content-type') ?? 'no content type';
    const framing = (['sse', 'ndjson'] as const).find((name) => mediaType.startsWith(MEDIA_TYPES[name]));
    if (!framing || !response.body) {
      throw new APIConnectionError(`Expected a stream, and got ${mediaType}. Check baseURL.`, { requestId });
    }
    const parser = new FrameParser(framing, onFrame);
    const reader = response.body.getReader();
    try {
      while (!this.#gatherer.terminal) {
        const { value } = await reader.read().catch((cause) => {
          throw lifetime.explain(cause, 'The connection was lost before the stream ended.');
        });
        if (!value) throw new APIConnectionError('The stream ended without message_end or error.', { requestId });
        for (const event of parser.feed(value)) {
          if (this.#gatherer.terminal) break;
          if (signal.reason instanceof APIUserAbortError) throw signal.reason;
          if (event.type === 'error' && event.error.code === 'timeout' && lifetime.remainingMs < DEADLINE_SLACK_MS) {
            throw errorFor(event);
          }
          this.#gatherer.add(event);
          yield event;
        }
      }
      await drain(reader, parser, lifetime);
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
      throw lifetime.explain(error, `The stream holds a malformed frame: ${error.message}`);
    } finally {
      reader.cancel().catch(() => {});
    }
  }
}

/** The answer is already whole, so nothing that happens here is a failure. */
async function drain(reader: ReadableStreamDefaultReader<Uint8Array>, parser: FrameParser, lifetime: Lifetime) {
  const timer = setTimeout(lifetime.abort, DRAIN_MS);
  try {
    for (let read = await lifetime.race(reader.read()); !read.done; read = await lifetime.race(reader.read())) {
      Array.from(parser.feed(read.value));
    }
  } catch {
  } finally {
    clearTimeout(timer);
  }
}
