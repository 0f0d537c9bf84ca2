import { useState } from 'preact/hooks';
import { TIMEOUT_MS } from './load.js';
import { connect } from './session.js';
import { Brand, Problem } from './ui/parts.js';

export function SignIn({ reason, onAccepted }: { reason?: string; onAccepted: (key: string) => void }) {
  const [key, setKey] = useState('');
  const [error, setError] = useState(reason ? new Error(reason) : undefined);

  async function submit(event: Event) {
    event.preventDefault();
    try {
      await connect(key).models.list({ timeoutMs: TIMEOUT_MS });
      onAccepted(key);
    } catch (thrown) {
      setError(thrown as Error);
    }
  }

  return (
    <main class="door">
      <form class="card" onSubmit={submit}>
        <Brand />
        <h1>Open the console</h1>
        <p>Try a model, watch open streams and see what your project spends.</p>
        <label>
          API key
          <input
            type="password"
            placeholder="rd_…"
            autocomplete="off"
            required
            value={key}
            onInput={(event) => setKey(event.currentTarget.value)}
          />
        </label>
        <Problem error={error} />
        <button type="submit" class="primary">
          Sign in
        </button>
        <p class="note">
          The key stays in this tab until you close it. To make one, run <code>roadie keys create NAME</code>.
        </p>
      </form>
    </main>
  );
}
