/** The columns that open and final requests share. */

import type { Receipt } from 'roadie-client';
import { charge, count, NOTHING } from '../format.js';
import { href } from '../route.js';
import type { Column } from '../ui/table.js';

export function RequestLink({ id }: { id: string }) {
  return (
    <a class="mono" href={href('requests', { id })} aria-label={id}>
      …{id.slice(-8)}
    </a>
  );
}

const clipped = (text = NOTHING) => <bdi title={text}>{text}</bdi>;

export const REQUEST: Column<Receipt> = { name: 'Request', cell: ({ id }) => <RequestLink id={id} /> };

export const PARTIES: Column<Receipt>[] = [
  { name: 'Model', kind: 'name', cell: (receipt) => clipped(receipt.model ?? receipt.requested_model) },
  { name: 'User', kind: 'name', cell: ({ user }) => clipped(user?.id) },
];

export const METERED: Column<Receipt>[] = [
  {
    name: 'Tokens',
    kind: 'figure',
    cell: ({ usage }) => (usage ? `${usage.source === 'estimated' ? '≈ ' : ''}${count(usage.total_tokens)}` : NOTHING),
  },
  { name: 'Cost', kind: 'figure', cell: charge },
];
