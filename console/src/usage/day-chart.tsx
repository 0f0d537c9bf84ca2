import { useState } from 'preact/hooks';
import type { UsageRow } from 'roadie-client';
import { day as dayLabel, NOTHING, sum } from '../format.js';
import { Panel, Tag } from '../ui/parts.js';

export interface Series {
  label: string;
  tone: string;
  rows: UsageRow[];
}

export interface Measure {
  of: (row: UsageRow) => number;
  text: (rows: UsageRow[]) => string;
  tick: (value: number) => string;
  /** The smallest step of the axis. */
  unit: number;
  /** Whether `of` leaves something out. */
  partial?: (row: UsageRow) => boolean;
}

interface Props {
  title: string;
  days: string[];
  series: Series[];
  measure: Measure;
}

const MOST_STEPS = 5;

/** The first round number that reaches `least`. */
function roundStep(least: number): number {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** Stacked columns. The legend reads out the whole range, or the day under the pointer or the arrow keys. */
export function DayChart({ title, days, series, measure }: Props) {
  const [picked, setPicked] = useState<number>();
  const all = series.flatMap(({ rows }) => rows);
  const on = (index: number | undefined, rows: UsageRow[]) =>
    index === undefined ? rows : rows.filter((row) => row.day === days[index]);
  const text = (rows: UsageRow[]) => (rows.length > 0 ? measure.text(rows) : NOTHING);
  const readout = (index: number) => `${dayLabel(days[index] ?? '')}: ${text(on(index, all))}`;
  const peak = Math.max(...days.map((_, index) => sum(on(index, all), measure.of)));
  const step = roundStep(Math.max(peak / MOST_STEPS, measure.unit));
  const steps = Math.ceil(peak / step) || 1;
  const ticks = Array.from({ length: steps + 1 }, (_, index) => (steps - index) * step);
  const partial = (rows: UsageRow[]) => rows.some((row) => measure.partial?.(row));
  const focused = picked ?? days.length - 1;

  return (
    <Panel title={title} aside={picked === undefined ? `${days.length} days: ${text(all)}` : readout(picked)}>
      <div class="chart">
        <div class="ticks" aria-hidden="true">
          {ticks.map((tick) => (
            <span key={tick}>{peak > 0 && measure.tick(tick)}</span>
          ))}
        </div>
        <div
          class="plot"
          style={{ backgroundSize: `100% ${100 / steps}%` }}
          onPointerLeave={() => setPicked(undefined)}
        >
          <input
            type="range"
            class="unseen"
            aria-label={`${title}: choose a day`}
            aria-valuetext={readout(focused)}
            max={days.length - 1}
            value={focused}
            onInput={(event) => setPicked(event.currentTarget.valueAsNumber)}
            onFocus={() => setPicked(focused)}
            onBlur={() => setPicked(undefined)}
          />
          {days.map((day, index) => (
            <div
              key={day}
              class="column"
              data-picked={index === picked}
              data-partial={partial(on(index, all))}
              onPointerEnter={() => setPicked(index)}
            >
              {series.map(({ label, tone, rows }) => (
                <i
                  key={label}
                  data-tone={tone}
                  style={{ height: `${(100 * sum(on(index, rows), measure.of)) / (step * steps)}%` }}
                />
              ))}
            </div>
          ))}
        </div>
        <div class="dates" aria-hidden="true">
          {[0, days.length >> 1, days.length - 1].map((index) => (
            <span key={index}>{dayLabel(days[index] ?? '')}</span>
          ))}
        </div>
      </div>
      <ul class="legend">
        {series.map(({ label, tone, rows }) => (
          <li key={label}>
            <Tag tone={tone}>
              <bdi title={label}>{label}</bdi>
            </Tag>
            <span>{text(on(picked, rows))}</span>
          </li>
        ))}
        {partial(all) && <li class="partial">Day has requests with no price</li>}
      </ul>
    </Panel>
  );
}
