// The JavaScript half of vendors.py. It takes a job as JSON, and prints what happened as JSON.

const job = JSON.parse(process.argv[2]);
const schema = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
const messages = [{ role: "user", content: "Weather?" }];

async function openaiTurn(client) {
  const tools = [{ type: "function", function: { name: "weather", parameters: schema } }];
  const asked = { model: job.model, messages, tools };
  const reply = job.stream
    ? await client.chat.completions.stream({ ...asked, stream_options: { include_usage: true } }).finalChatCompletion()
    : await client.chat.completions.create(asked);
  const { message } = reply.choices[0];
  const calls = message.tool_calls ?? [];
  messages.push(message, ...calls.map((call) => ({ role: "tool", tool_call_id: call.id, content: "Rain" })));
  return {
    id: reply.id,
    text: message.content,
    inputs: calls.map((call) => JSON.parse(call.function.arguments)),
    usage: [reply.usage.prompt_tokens, reply.usage.completion_tokens],
  };
}

async function anthropicTurn(client) {
  const asked = { model: job.model, messages, max_tokens: 100, tools: [{ name: "weather", input_schema: schema }] };
  const reply = job.stream ? await client.messages.stream(asked).finalMessage() : await client.messages.create(asked);
  const calls = reply.content.filter((block) => block.type === "tool_use");
  const results = calls.map((call) => ({ type: "tool_result", tool_use_id: call.id, content: "Rain" }));
  messages.push({ role: "assistant", content: reply.content }, { role: "user", content: results });
  return {
    id: reply.id,
    text: reply.content.map((block) => block.text ?? "").join(""),
    inputs: calls.map((call) => call.input),
    usage: [reply.usage.input_tokens, reply.usage.output_tokens],
  };
}

const [name, path, turn] =
  job.vendor === "openai" ? ["openai", "/v1", openaiTurn] : ["@anthropic-ai/sdk", "", anthropicTurn];
const { default: Client, APIError } = await import(name);
const client = new Client({ baseURL: job.url + path, apiKey: job.key, maxRetries: 0 });
const result = { turns: [] };
try {
  do {
    result.turns.push(await turn(client));
  } while (result.turns.at(-1).inputs.length);
} catch (error) {
  if (!(error instanceof APIError)) throw error;
  result.error = { class: error.constructor.name, code: (error.error.error ?? error.error).code, id: error.requestID };
}
console.log(JSON.stringify(result));
