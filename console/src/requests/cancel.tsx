import { useState } from 'preact/hooks';
import type { Receipt } from 'roadie-client';
import { TIMEOUT_MS } from '../load.js';
import { useSession } from '../session.js';

interface Props {
  id: string;
  onEnded: (receipt: Receipt) => void;
  onFailed: (error: Error) => void;
}

export function CancelButton({ id, onEnded, onFailed }: Props) {
  const { roadie } = useSession();
  const [busy, setBusy] = useState(false);

  async function cancel() {
    setBusy(true);
    await roadie.requests.cancel(id, { timeoutMs: TIMEOUT_MS }).then(onEnded, onFailed);
    setBusy(false);
  }

  return (
    <button type="button" class="danger" aria-label={`Cancel ${id}`} disabled={busy} onClick={cancel}>
      Cancel
    </button>
  );
}
