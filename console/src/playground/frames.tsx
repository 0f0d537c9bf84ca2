import { useState } from 'preact/hooks';
import { count, duration } from '../format.js';
import type { Frame } from './run.js';
import { Scroller } from './scroller.js';

const ROW_PX = 24;
const ROWS_DRAWN = 60;
const ROWS_ABOVE = 10;
const SHOWN_CHARS = 2000;
const SLOTS = 120;
const FRAME_PARTS = /^((?:data: )?\{"type":")(\w+)(",?)(.*)(\})$/s;

/** Only the rows in and near the view are in the document. */
export function FrameList({ frames }: { frames: Frame[] }) {
  const [topRow, setTopRow] = useState(0);
  // Also at the end the window stays full, so that rows are reused and not made anew.
  const first = Math.max(0, Math.min(topRow - ROWS_ABOVE, frames.length - ROWS_DRAWN));
  return (
    <Scroller label="Frame list" onScroll={(topPx) => setTopRow(Math.floor(topPx / ROW_PX))}>
      <ol class="frames" style={{ height: `${(frames.length - first) * ROW_PX}px`, paddingTop: `${first * ROW_PX}px` }}>
        {frames.slice(first, first + ROWS_DRAWN).map((frame, offset) => (
          <li key={offset} style={{ height: `${ROW_PX}px` }}>
            <span class="at">{count(frame.atMs)} ms</span>
            <span class="gap">+{count(frame.atMs - (frames[first + offset - 1]?.atMs ?? 0))}</span>
            <Wire raw={frame.raw} />
          </li>
        ))}
      </ol>
    </Scroller>
  );
}

/** The frame as it was sent, with its type and fields picked out. */
function Wire({ raw }: { raw: string }) {
  const shown = raw.length > SHOWN_CHARS ? `${raw.slice(0, SHOWN_CHARS)}…` : raw;
  const [, opening, type, comma, fields, closing] = FRAME_PARTS.exec(shown) ?? [];
  if (!type) return <code>{shown || '(heartbeat: an empty line)'}</code>;
  return (
    <code>
      <span class="syntax">{opening}</span>
      <b data-type={type}>{type}</b>
      <span class="syntax">{comma}</span>
      <span class="fields">{fields}</span>
      <span class="syntax">{closing}</span>
    </code>
  );
}

/** When the frames arrived, so that a slow start, a stall or a burst shows at a glance. */
export function Timeline({ frames }: { frames: Frame[] }) {
  const spanMs = frames.at(-1)?.atMs || 1;
  const slots = new Array<number>(SLOTS).fill(0);
  for (const { atMs } of frames) {
    const slot = Math.min(SLOTS - 1, Math.floor((atMs / spanMs) * SLOTS));
    slots[slot] = (slots[slot] ?? 0) + 1;
  }
  const most = Math.max(2, ...slots);
  const marks = slots.map((arrived, slot) => (arrived ? `M${slot + 0.5} 1v${-0.2 - (0.8 * arrived) / most}` : ''));
  return (
    <div class="timeline">
      <span>0</span>
      <svg viewBox={`0 0 ${SLOTS} 1`} preserveAspectRatio="none" role="img" aria-label="Frames over time">
        <path d={marks.join('')} />
      </svg>
      <span>{duration(spanMs)}</span>
    </div>
  );
}
