// Runs the jobs of drivers.py on the TypeScript SDK: one JSON line in, one out.
import { createInterface } from 'node:readline';

const sdk = await import(process.argv[2]);
const camel = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
const camelKeys = (object) => Object.fromEntries(Object.entries(object).map(([name, value]) => [camel(name), value]));

const inPieces = (size) => async (url, init) => {
  const response = await fetch(url, init);
  const transform = (bytes, out) => {
    for (let at = 0; at < bytes.length; at += size) out.enqueue(bytes.subarray(at, at + size));
  };
  return new Response(response.body.pipeThrough(new TransformStream({ transform })), response);
};

async function stream(roadie, job, options, seen) {
  const controller = new AbortController();
  const events = roadie.chat.stream(job.params, { ...options, signal: controller.signal });
  for await (const event of events) {
    seen.request_id = events.requestId;
    if (seen.events.push(event) !== job.after) continue;
    if (job.then === 'break') break;
    if (job.then === 'abort') controller.abort();
    if (job.then === 'cancel') seen.receipt = await roadie.requests.cancel(events.requestId);
  }
  seen.loop_ended = true;
  return events.finalMessage();
}

async function run(job) {
  const seen = { events: [], tokens_used: 0 };
  const options = camelKeys(job.options);
  try {
    const roadie = new sdk.Roadie({
      baseURL: job.url,
      ...(job.tokens ? { getToken: async () => job.tokens[seen.tokens_used++] } : { apiKey: job.key }),
      ...(job.piece_bytes && { fetch: inPieces(job.piece_bytes) }),
    });
    const [resource, method] = job.call.split('.').map(camel);
    for (let turn = 0; turn < job.times; turn++) {
      if (method === 'stream') seen.result = await stream(roadie, job, options, seen);
      else if (resource === 'models') seen.result = await roadie.models.list(options);
      else seen.result = await roadie[resource][method](job.params, options);
    }
  } catch (error) {
    const { status, code, param, usage, message, requestId: request_id } = error;
    const retry_after_s = error.retryAfterMs && error.retryAfterMs / 1000;
    const name = error instanceof TypeError || error instanceof RangeError ? 'misuse' : error.constructor.name;
    seen.error = { name, message, status, code, param, usage, request_id, retry_after_s };
  }
  return seen;
}

// Loads `fetch` now, so that its start-up is not taken out of a test's deadline.
await fetch('data:,');
for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await run(JSON.parse(line))));
}
