import type { TargetedEvent } from 'preact';
import type { ChatStreamParams, Framing } from 'roadie-client';
import { useLoad } from '../load.js';

export interface Draft {
  model: string;
  prompt: string;
  framing: Framing;
  maxTokens: string;
}

export const FIRST_DRAFT: Draft = {
  model: 'demo/echo',
  prompt: 'Check, one, two. Each word of this message comes back in a frame of its own, and then you get the receipt.',
  framing: 'sse',
  maxTokens: '',
};

export function paramsOf({ model, prompt, framing, maxTokens }: Draft): ChatStreamParams {
  return {
    model: model.trim(),
    messages: [{ role: 'user', content: prompt }],
    framing,
    max_output_tokens: maxTokens ? Number(maxTokens) : undefined,
    metadata: { source: 'console' },
  };
}

interface Props {
  draft: Draft;
  running: boolean;
  onEdit: (change: Partial<Draft>) => void;
  onSend: () => void;
  onStop: () => void;
}

export function Composer({ draft, running, onEdit, onSend, onStop }: Props) {
  const field = (name: keyof Draft) => ({
    value: draft[name],
    onInput: (event: TargetedEvent<HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement>) =>
      onEdit({ [name]: event.currentTarget.value }),
  });

  function submit(event: Event) {
    event.preventDefault();
    if (!running) onSend();
  }

  function shortcut(event: KeyboardEvent) {
    if (event.key === 'Enter' && (event.ctrlKey || event.metaKey))
      (event.currentTarget as HTMLFormElement).requestSubmit();
    if (event.key === 'Escape') onStop();
  }

  return (
    <form class="card composer" onSubmit={submit} onKeyDown={shortcut}>
      <textarea aria-label="Prompt" placeholder="Ask something" rows={2} required {...field('prompt')} />
      <div class="controls">
        <ModelPicker model={draft.model} onPick={(model) => onEdit({ model })} />
        <label>
          Framing
          <select {...field('framing')}>
            <option value="sse">SSE</option>
            <option value="ndjson">NDJSON</option>
          </select>
        </label>
        <label>
          Output limit
          <input type="number" min={1} placeholder="Default" {...field('maxTokens')} />
        </label>
        <div class="actions">
          <button type="button" class="danger" aria-disabled={!running} onClick={onStop} title="Escape">
            Stop
          </button>
          <button type="submit" class="primary" aria-disabled={running} title="Ctrl+Enter or ⌘+Enter">
            Send
          </button>
        </div>
      </div>
    </form>
  );
}

/** A text box with a list beside it. A datalist would hide every name that does not match the text. */
function ModelPicker({ model, onPick }: { model: string; onPick: (model: string) => void }) {
  const { value: known } = useLoad('models', (roadie, options) => roadie.models.list(options));
  const names = known?.data.filter(({ capabilities }) => capabilities.includes('chat')).map(({ id }) => id) ?? [];
  return (
    <div class="picker">
      <label>
        Model
        <input
          placeholder="provider/model, or a route"
          spellcheck={false}
          autocapitalize="off"
          required
          value={model}
          onInput={(event) => onPick(event.currentTarget.value)}
        />
      </label>
      <select aria-label="Known models" value={model} onInput={(event) => onPick(event.currentTarget.value)}>
        {[...new Set([...names, model])].map((name) => (
          <option key={name} value={name}>
            {name}
          </option>
        ))}
      </select>
    </div>
  );
}
