import { useEffect, useRef, useState } from 'preact/hooks';
import { AuthenticationError, type RequestOptions, type Roadie } from 'roadie-client';
import { useSession } from './session.js';

export const TIMEOUT_MS = 30_000;
const POLL_MS = 1000;

export interface Loaded<T> {
  value?: T;
  error?: Error;
  reload: () => void;
}

/**
 * Calls the API, and again whenever `question` changes. An answer is only ever shown for its own question.
 * While `poll` holds, the call repeats, also after a failure, but not while the tab is hidden.
 */
export function useLoad<T>(
  question: string,
  ask: (roadie: Roadie, options: RequestOptions) => Promise<T>,
  poll?: (value: T | undefined) => boolean,
): Loaded<T> {
  const { roadie, signOut } = useSession();
  const [state, setState] = useState<{ question?: string; value?: T; error?: Error }>({});
  const [round, setRound] = useState(0);
  const latestPoll = useRef(poll);
  latestPoll.current = poll;

  useEffect(() => {
    const leaving = new AbortController();
    const { signal } = leaving;
    let timer: number | undefined;
    let value = state.question === question ? state.value : undefined;

    async function load() {
      let error: Error | undefined;
      try {
        value = await ask(roadie, { signal, timeoutMs: TIMEOUT_MS });
      } catch (thrown) {
        error = thrown as Error;
      }
      if (signal.aborted) return;
      if (error instanceof AuthenticationError) return signOut(error.message);
      setState({ question, value, error });
      timer = setTimeout(again, POLL_MS);
    }

    function again() {
      if (!latestPoll.current?.(value)) return;
      if (document.hidden) timer = setTimeout(again, POLL_MS);
      else load();
    }

    load();
    return () => {
      leaving.abort();
      clearTimeout(timer);
    };
  }, [question, round]);

  return { ...(state.question === question && state), reload: () => setRound((count) => count + 1) };
}
