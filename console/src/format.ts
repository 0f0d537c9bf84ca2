import type { Cost, Receipt, UsageRow } from 'roadie-client';

export const NO_PRICE = 'No price';
export const NOTHING = '–';

const USD = { style: 'currency', currency: 'USD' } as const;
const cents = new Intl.NumberFormat('en-US', USD);
const fractions = new Intl.NumberFormat('en-US', { ...USD, maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat('en-US', { maximumFractionDigits: 0 });
const moments = new Intl.DateTimeFormat(undefined, {
  month: 'short',
  day: 'numeric',
  hour: '2-digit',
  minute: '2-digit',
  second: '2-digit',
  hourCycle: 'h23',
});
const days = new Intl.DateTimeFormat(undefined, { month: 'short', day: 'numeric', timeZone: 'UTC' });

export const count = (value: number): string => whole.format(value);
export const moment = (iso: string): string => moments.format(new Date(iso));
export const day = (iso: string): string => days.format(new Date(iso));

export function plural(value: number, noun: string): string {
  return `${count(value)} ${noun}${value === 1 ? '' : 's'}`;
}

/** A small amount keeps three digits, so that only a true zero reads as zero. */
export function dollars(usd: number): string {
  return (usd > 0 && usd < 0.1 ? fractions : cents).format(usd);
}

export function price(cost: Cost | undefined): string {
  return cost ? dollars(cost.estimated_usd) : NO_PRICE;
}

export function charge(receipt: Receipt): string {
  if (receipt.cost) return price(receipt.cost);
  if (receipt.outcome === 'failed') return 'No charge';
  return receipt.usage ? NO_PRICE : NOTHING;
}

export function sum<T>(items: readonly T[], measure: (item: T) => number): number {
  return items.reduce((total, item) => total + measure(item), 0);
}

export const knownUsd = (row: UsageRow): number => row.cost?.estimated_usd ?? 0;

/** With requests that have no price, the sum is only a lower bound, and says so. */
export function spend(rows: readonly UsageRow[]): string {
  const usd = sum(rows, knownUsd);
  if (!rows.some((row) => row.unpriced_requests > 0)) return dollars(usd);
  return usd > 0 ? `${dollars(usd)}+` : NO_PRICE;
}

export function duration(ms: number | undefined): string {
  if (ms === undefined) return NOTHING;
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(ms < 10_000 ? 2 : 1)} s`;
  return `${Math.floor(ms / 60_000)} min ${Math.floor(ms / 1000) % 60} s`;
}

/** Rounded down, so that 100% means all. */
export function percent(part: number, total: number): string {
  return `${Math.floor((1000 * part) / total) / 10}%`;
}
