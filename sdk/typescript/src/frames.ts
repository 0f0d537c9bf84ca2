/** Turns the bytes of either framing into events, wherever they were split. */

import type { Framing, StreamOptions } from './params.js';
import type { StreamEvent } from './replies.js';

export const MEDIA_TYPES: Record<Framing, string> = { sse: 'text/event-stream', ndjson: 'application/x-ndjson' };
const MAX_FRAME_CHARS = 64 * 1024 * 1024;

export class FrameParser {
  readonly #text = new TextDecoder();
  readonly #sse: boolean;
  readonly #onFrame: StreamOptions['onFrame'];
  #partial = '';

  constructor(framing: Framing, onFrame?: StreamOptions['onFrame']) {
    this.#sse = framing === 'sse';
    this.#onFrame = onFrame;
  }

  /** The events that these bytes complete. Throws a `SyntaxError` at a frame that is not one. */
  *feed(bytes: Uint8Array): Generator<StreamEvent> {
    // Only new text is searched, so a long frame costs no more than its length.
    const lines = this.#text.decode(bytes, { stream: true }).split('\n');
    lines[0] = this.#partial + lines[0];
    this.#partial = lines.pop() as string;
    for (const line of lines) {
      const event = this.#parse(line.trimEnd());
      if (event) yield event;
    }
    if (this.#partial.length > MAX_FRAME_CHARS) throw new SyntaxError('A frame is longer than 64 MiB.');
  }

  #parse(line: string): StreamEvent | undefined {
    if (this.#sse ? line.startsWith(':') : line === '') return void this.#onFrame?.(line, 'heartbeat');
    if (this.#sse && !line.startsWith('data:')) return undefined;
    const json = this.#sse ? line.slice('data:'.length).trimStart() : line;
    if (json === '[DONE]') return void this.#onFrame?.(line, 'done');
    this.#onFrame?.(line, 'event');
    const event = JSON.parse(json);
    if (typeof event?.type !== 'string') throw new SyntaxError('A frame has no type.');
    return event;
  }
}
