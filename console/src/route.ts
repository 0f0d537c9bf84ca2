/** The address after `#` says what is shown, so links, reloading and the back button all work. */

import { useEffect, useState } from 'preact/hooks';

export type Page = 'playground' | 'live' | 'requests' | 'usage';
export type Query = Record<string, string | undefined>;

export function href(page: Page, query: Query = {}): string {
  const given = Object.entries(query).filter((entry): entry is [string, string] => Boolean(entry[1]));
  return given.length > 0 ? `#${page}?${new URLSearchParams(given)}` : `#${page}`;
}

export function go(page: Page, query?: Query): void {
  location.hash = href(page, query);
}

export function useRoute(): { page: string; query: Query } {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = () => setHash(location.hash);
    follow();
    addEventListener('hashchange', follow);
    return () => removeEventListener('hashchange', follow);
  }, []);
  const [page = '', ...search] = hash.slice(1).split('?');
  return { page, query: Object.fromEntries(new URLSearchParams(search.join('?'))) };
}
