/** The key lives in this tab's sessionStorage, and leaves it only in the SDK's calls to this gateway. */

import { createContext } from 'preact';
import { useContext } from 'preact/hooks';
import { Roadie } from 'roadie-client';

const KEY_ITEM = 'roadie.key';

export interface Session {
  roadie: Roadie;
  /** `reason` is shown on the sign-in page. */
  signOut: (reason?: string) => void;
}

export const SessionContext = createContext<Session | undefined>(undefined);

export function useSession(): Session {
  const session = useContext(SessionContext);
  if (!session) throw new Error('This page needs a key.');
  return session;
}

export function connect(apiKey: string): Roadie {
  // No retries: a person is watching, and should see each refusal as it happens.
  return new Roadie({
    apiKey,
    baseURL: new URL('.', location.href).href,
    dangerouslyAllowSecretKey: true,
    maxRetries: 0,
  });
}

export const storedKey = {
  get: () => sessionStorage.getItem(KEY_ITEM),
  set: (key: string) => sessionStorage.setItem(KEY_ITEM, key),
  clear: () => sessionStorage.removeItem(KEY_ITEM),
};
