import type { ComponentChildren } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';

const NEAR_END_PX = 8;

interface Props {
  label: string;
  onScroll?: (topPx: number) => void;
  children: ComponentChildren;
}

/** Keeps its end in view as it grows, until the reader scrolls up. */
export function Scroller({ label, onScroll, children }: Props) {
  const box = useRef<HTMLElement>(null);
  const endPx = useRef(0);

  useLayoutEffect(() => {
    const element = box.current as HTMLElement;
    const newEndPx = element.scrollHeight - element.clientHeight;
    if (newEndPx !== endPx.current && element.scrollTop >= endPx.current - NEAR_END_PX) {
      element.scrollTop = newEndPx;
      onScroll?.(element.scrollTop);
    }
    endPx.current = newEndPx;
  });

  return (
    <section
      ref={box}
      class="scroller"
      aria-label={label}
      // biome-ignore lint/a11y/noNoninteractiveTabindex: a keyboard can only scroll what it can focus
      tabIndex={0}
      onScroll={(event) => onScroll?.(event.currentTarget.scrollTop)}
    >
      {children}
    </section>
  );
}
