import { useEffect, useState } from 'preact/hooks';
import {
  APIUserAbortError,
  type ChatStream,
  type ChatStreamParams,
  type Roadie,
  RoadieError,
  type StreamEvent,
} from 'roadie-client';
import { Transcript } from './transcript.js';

export interface Frame {
  /** Since the request was sent. */
  atMs: number;
  raw: string;
}

/** One streamed answer. It changes with every frame, and tells its watcher at most once per paint. */
export class Run {
  readonly frames: Frame[] = [];
  readonly answer = new Transcript();
  readonly startedAt = performance.now();
  state: 'waiting' | 'streaming' | 'finished' | 'stopped' | 'failed' = 'waiting';
  finishReason?: string;
  error?: Error;
  onChange?: () => void;
  readonly #stream: ChatStream;
  #paintDue = false;

  constructor(roadie: Roadie, params: ChatStreamParams) {
    this.#stream = roadie.chat.stream(params, {
      onFrame: (raw) => {
        this.frames.push({ atMs: performance.now() - this.startedAt, raw });
        this.#changed();
      },
    });
    this.#read();
  }

  get active(): boolean {
    return this.state === 'waiting' || this.state === 'streaming';
  }

  /** Unknown until the gateway has sent its first byte. */
  get requestId(): string | undefined {
    return this.#stream.requestId;
  }

  /** Closes the connection, as an app's own stop button would. */
  stop(): void {
    this.#stream.abort();
  }

  async #read(): Promise<void> {
    try {
      for await (const event of this.#stream) this.#take(event);
      this.state = this.error ? 'failed' : 'finished';
    } catch (thrown) {
      if (thrown instanceof APIUserAbortError) this.state = 'stopped';
      else [this.state, this.error] = ['failed', thrown as Error];
    }
    this.#changed();
  }

  #take(event: StreamEvent): void {
    this.state = 'streaming';
    if (event.type === 'content_delta') this.answer.append(event.delta);
    else if (event.type === 'message_end') this.finishReason = event.finish_reason;
    else if (event.type === 'error') this.error = new RoadieError(event.error.message, event);
  }

  #changed(): void {
    if (this.#paintDue) return;
    this.#paintDue = true;
    requestAnimationFrame(() => {
      this.#paintDue = false;
      this.onChange?.();
    });
  }
}

/** Renders again as the run moves. */
export function useWatch(run: Run | undefined): void {
  const [, setPaints] = useState(0);
  useEffect(() => {
    if (!run) return;
    run.onChange = () => setPaints((paints) => paints + 1);
    run.onChange();
    return () => {
      run.onChange = undefined;
    };
  }, [run]);
}
