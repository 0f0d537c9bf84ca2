/** What callers send. Field names are those of the HTTP API. */

export type Framing = 'sse' | 'ndjson';

export interface RequestOptions {
  signal?: AbortSignal;
  /** A deadline for the whole call: retries, and a stream to its end. */
  timeoutMs?: number;
  maxRetries?: number;
}

export interface CreateOptions extends RequestOptions {
  /** Makes the gateway store the reply, so that a repeat of a completed call is not charged again. */
  idempotencyKey?: string;
}

export interface StreamOptions extends RequestOptions {
  framing?: Framing;
  /** Sees each frame as it was sent, heartbeats and `[DONE]` included, without its line ending. */
  onFrame?: (frame: string, kind: 'event' | 'heartbeat' | 'done') => void;
}

interface Cacheable {
  cache_control?: { type: 'ephemeral'; ttl?: '5m' | '1h' };
}

export interface TextPart extends Cacheable {
  type: 'text';
  text: string;
}

export interface ImagePart extends Cacheable {
  type: 'image_url';
  image_url: { url: string; detail?: 'auto' | 'low' | 'high' | 'original' };
}

export interface FilePart extends Cacheable {
  type: 'file';
  file: { file_data?: string; file_id?: string; filename?: string };
}

export interface ToolCall extends Cacheable {
  id: string;
  type: 'function';
  function: { name: string; arguments: string };
}

export interface Message extends Cacheable {
  role: 'system' | 'developer' | 'user' | 'assistant' | 'tool';
  content?: string | (TextPart | ImagePart | FilePart)[] | null;
  name?: string;
  tool_calls?: ToolCall[];
  tool_call_id?: string;
  is_error?: boolean;
}

export interface Tool extends Cacheable {
  type: 'function';
  function: { name: string; description?: string; parameters?: object; strict?: boolean };
}

export type ResponseFormat =
  | { type: 'text' | 'json_object' }
  | { type: 'json_schema'; json_schema: { name: string; description?: string; schema?: object; strict?: boolean } };

export interface Reasoning {
  effort?: 'none' | 'minimal' | 'low' | 'medium' | 'high' | 'xhigh' | 'max';
  budget_tokens?: number;
  include?: boolean;
}

export interface EndUser {
  id: string;
  plan?: string;
}

interface ModelParams {
  /** A route's name, or `provider/model`. */
  model: string;
  user?: EndUser | string;
  metadata?: Record<string, unknown>;
  provider_options?: Record<string, Record<string, unknown>>;
}

export interface ChatParams extends ModelParams {
  messages: readonly Message[];
  max_output_tokens?: number;
  temperature?: number;
  top_p?: number;
  stop?: string | readonly string[];
  tools?: readonly Tool[];
  tool_choice?: 'none' | 'auto' | 'required' | { type: 'function'; function: { name: string } };
  response_format?: ResponseFormat;
  reasoning?: Reasoning;
}

export interface ChatStreamParams extends ChatParams {
  framing?: Framing;
}

export interface EmbeddingsParams extends ModelParams {
  input: string | readonly string[] | readonly number[] | readonly number[][];
  dimensions?: number;
  encoding_format?: 'float' | 'base64';
}

export interface ImageParams extends ModelParams {
  prompt: string;
  n?: number;
  size?: string;
  quality?: string;
  response_format?: 'url' | 'b64_json';
}

export interface ClientTokenParams {
  end_user: EndUser;
  ttl_seconds?: number;
  scopes?: readonly ('ai.chat' | 'ai.embed' | 'ai.image')[];
}
