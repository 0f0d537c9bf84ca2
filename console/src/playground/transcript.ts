const BLOCK_CHARS = 2000;
const LONGEST_LINE_CHARS = 8000;

/** Growing text, in blocks. A browser lays out only the block that changed, so a delta's cost does not grow. */
export class Transcript {
  readonly blocks: string[] = [];

  append(delta: string): void {
    const text = (this.blocks.pop() ?? '') + delta;
    const cut = cutPoint(text, delta);
    if (cut > 0) this.blocks.push(text.slice(0, cut));
    this.blocks.push(text.slice(cut));
  }
}

/** A block ends at a line break, where the seam cannot be seen, unless one line is very long. 0 is no cut. */
function cutPoint(text: string, delta: string): number {
  const start = text.length - delta.length;
  if (text.length > BLOCK_CHARS && delta.includes('\n')) return start + delta.lastIndexOf('\n') + 1;
  if (text.length > LONGEST_LINE_CHARS) return text.lastIndexOf(' ') + 1 || start;
  return 0;
}
