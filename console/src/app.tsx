import { useEffect, useMemo, useRef, useState } from 'preact/hooks';
import { Playground, useBench } from './playground/playground.js';
import { RequestPage } from './requests/detail.js';
import { RequestList } from './requests/list.js';
import { Live } from './requests/live.js';
import { href, type Page, useRoute } from './route.js';
import { connect, SessionContext, storedKey, useSession } from './session.js';
import { SignIn } from './sign-in.js';
import { Brand } from './ui/parts.js';
import { Usage } from './usage/usage.js';

const TITLES: Record<Page, string> = { playground: 'Playground', live: 'Live', requests: 'Requests', usage: 'Usage' };
const PAGES = Object.keys(TITLES) as Page[];

export function App() {
  const [key, setKey] = useState(storedKey.get);
  const [reason, setReason] = useState<string>();

  function signIn(accepted: string) {
    storedKey.set(accepted);
    setKey(accepted);
  }

  function signOut(why?: string) {
    storedKey.clear();
    setKey(null);
    setReason(why);
  }

  const session = useMemo(() => (key ? { roadie: connect(key), signOut } : undefined), [key]);
  return (
    <SessionContext.Provider value={session}>
      {session ? <Shell /> : <SignIn reason={reason} onAccepted={signIn} />}
    </SessionContext.Provider>
  );
}

function Shell() {
  const { signOut } = useSession();
  const { page: asked, query } = useRoute();
  const page = PAGES.find((name) => name === asked) ?? 'playground';
  // Held here, so that an answer keeps arriving while another page is open.
  const bench = useBench();
  const main = useRef<HTMLElement>(null);

  useEffect(() => {
    document.title = `${TITLES[page]} · Roadie`;
    scrollTo(0, 0);
    // The link that was followed may have gone with its page.
    if (document.activeElement === document.body) main.current?.focus({ preventScroll: true });
  }, [page, query.id, query.cursor]);

  return (
    <>
      <header class="bar">
        <Brand />
        <nav aria-label="Pages">
          {PAGES.map((name) => (
            <a key={name} href={href(name)} aria-current={name === page ? 'page' : undefined}>
              {TITLES[name]}
            </a>
          ))}
        </nav>
        <button type="button" onClick={() => signOut()}>
          Sign out
        </button>
      </header>
      <main ref={main} tabIndex={-1}>
        {page === 'playground' && <Playground bench={bench} />}
        {page === 'live' && <Live />}
        {page === 'requests' &&
          (query.id ? <RequestPage key={query.id} id={query.id} /> : <RequestList query={query} />)}
        {page === 'usage' && <Usage query={query} />}
      </main>
    </>
  );
}
