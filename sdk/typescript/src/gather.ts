import { errorFor } from './errors.js';
import type { ToolCall } from './params.js';
import type { FinalMessage, MessageEndEvent, MessageStartEvent, StreamErrorEvent, StreamEvent } from './replies.js';

/** Builds the final message from a stream's events. */
export class Gatherer {
  text = '';
  terminal?: MessageEndEvent | StreamErrorEvent;
  #start?: MessageStartEvent;
  #reasoning = '';
  readonly #calls = new Map<number, ToolCall>();

  add(event: StreamEvent): void {
    switch (event.type) {
      case 'message_start':
        this.#start = event;
        break;
      case 'content_delta':
        this.text += event.delta;
        break;
      case 'reasoning_delta':
        this.#reasoning += event.delta;
        break;
      case 'tool_call_delta': {
        const call = this.#calls.get(event.index) ?? {
          id: event.id ?? '',
          type: 'function',
          function: { name: event.name ?? '', arguments: '' },
        };
        call.function.arguments += event.argumentsDelta;
        this.#calls.set(event.index, call);
        break;
      }
      case 'message_end':
      case 'error':
        this.terminal = event;
    }
  }

  /** Throws the stream's error if it ended with one. */
  result(id: string, terminal: MessageEndEvent | StreamErrorEvent): FinalMessage {
    if (terminal.type === 'error') throw errorFor(terminal);
    const { type: _, ...ending } = terminal;
    const calls = [...this.#calls].sort(([a], [b]) => a - b).map(([, call]) => call);
    const providerRequestId = this.#start?.providerRequestId;
    return {
      id,
      model: this.#start?.model ?? '',
      message: {
        role: 'assistant',
        content: this.text ? [{ type: 'text', text: this.text }] : [],
        tool_calls: calls,
      },
      ...(this.#reasoning && { reasoning: this.#reasoning }),
      ...(providerRequestId && { provider_request_id: providerRequestId }),
      ...ending,
    };
  }
}
