/** Asks your own server for a client token. It may return the token, or the whole reply of `clientTokens.create`. */
export type GetToken = () => Promise<string | { token: string }> | string | { token: string };

const REFRESH_MARGIN_MS = 30_000;

function inBrowser(): boolean {
  const scope = globalThis as { window?: Window; importScripts?: unknown; navigator?: Navigator };
  return Boolean(scope.window?.document || scope.importScripts) || scope.navigator?.product === 'ReactNative';
}

function checked(value: unknown, allowSecretKey: boolean): string {
  const credential = typeof value === 'string' ? value.trim() : '';
  // `fetch` would refuse these too, but would quote the secret in its message.
  if (!/^[!-~]+$/.test(credential)) throw new TypeError('The key or token must be printable ASCII, without spaces.');
  if (credential.startsWith('rd_') && inBrowser() && !allowSecretKey) {
    throw new TypeError(
      'A secret key in a browser is open to every visitor. Make a client token on your server and pass getToken. ' +
        'If the person at this page owns the key, set dangerouslyAllowSecretKey.',
    );
  }
  return credential;
}

/** Shortly before the token expires. One with no readable expiry is kept until the gateway refuses it. */
function refreshTime(token: string): number {
  try {
    const claims = JSON.parse(atob((token.split('.')[1] ?? '').replaceAll('-', '+').replaceAll('_', '/')));
    if (typeof claims.exp !== 'number') return Infinity;
    const expiry = claims.exp * 1000;
    return expiry - Math.min(REFRESH_MARGIN_MS, (expiry - Date.now()) / 2);
  } catch {
    return Infinity;
  }
}

/** A fixed key, or a client token that is fetched again when it is about to expire. */
export class Credentials {
  readonly #getToken?: GetToken;
  readonly #allowSecretKey: boolean;
  #current = '';
  #refreshAt = 0;
  #fetching?: Promise<string>;

  constructor(source: string | GetToken, allowSecretKey: boolean) {
    this.#allowSecretKey = allowSecretKey;
    if (typeof source === 'function') this.#getToken = source;
    else this.#current = checked(source, allowSecretKey);
  }

  /** Concurrent calls share one fetch. A call that gives up on it lets the next start afresh, in case it hangs. */
  async get(wait: (token: Promise<string>) => Promise<string>): Promise<string> {
    if (!this.#getToken || Date.now() < this.#refreshAt) return this.#current;
    const fetching = this.#fetching ?? this.#fetch(this.#getToken);
    this.#fetching = fetching;
    try {
      return await wait(fetching);
    } finally {
      if (this.#fetching === fetching) this.#fetching = undefined;
    }
  }

  /** Forgets a token that the gateway refused. Returns whether another can be had. */
  discard(refused: string): boolean {
    if (refused === this.#current) this.#refreshAt = 0;
    return this.#getToken !== undefined;
  }

  async #fetch(getToken: GetToken): Promise<string> {
    const result = await getToken();
    this.#current = checked(typeof result === 'string' ? result : result?.token, this.#allowSecretKey);
    this.#refreshAt = refreshTime(this.#current);
    return this.#current;
  }
}
