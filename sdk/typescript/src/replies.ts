/** What the gateway sends. An optional field is left out when it has no value. */

import type { EndUser, TextPart, ToolCall } from './params.js';

export type FinishReason = 'stop' | 'length' | 'tool_calls' | 'content_filter';
export type Outcome = 'ok' | 'client_disconnected' | 'provider_stream_interrupted' | 'timeout' | 'failed';

export interface Usage {
  input_tokens: number;
  output_tokens: number;
  total_tokens: number;
  source: 'provider' | 'estimated';
  cached_input_tokens?: number;
  cache_write_tokens?: number;
  reasoning_tokens?: number;
}

export interface Cost {
  estimated_usd: number;
}

export interface Metered {
  usage?: Usage;
  /** Left out when the model has no known price. */
  cost?: Cost;
}

export interface ErrorDetail {
  type: string;
  code: string;
  message: string;
  request_id: string;
  param?: string;
}

export interface MessageStartEvent {
  type: 'message_start';
  model: string;
  providerRequestId?: string;
}

export interface ContentDeltaEvent {
  type: 'content_delta';
  delta: string;
}

export interface ReasoningDeltaEvent {
  type: 'reasoning_delta';
  delta: string;
}

export interface ToolCallDeltaEvent {
  type: 'tool_call_delta';
  index: number;
  id?: string;
  name?: string;
  argumentsDelta: string;
}

export interface MessageEndEvent extends Metered {
  type: 'message_end';
  finish_reason?: FinishReason;
}

export interface StreamErrorEvent extends Metered {
  type: 'error';
  error: ErrorDetail;
}

/** A newer gateway may send other types. They are passed on, so let a `switch` ignore them. */
export type StreamEvent =
  MessageStartEvent | ContentDeltaEvent | ReasoningDeltaEvent | ToolCallDeltaEvent | MessageEndEvent | StreamErrorEvent;

/** Can be appended to `messages` as it is. */
export interface AssistantMessage {
  role: 'assistant';
  content: TextPart[];
  tool_calls: ToolCall[];
}

export interface FinalMessage extends Metered {
  id: string;
  model: string;
  message: AssistantMessage;
  /** Present when the request had `reasoning.include` and the model showed some. */
  reasoning?: string;
  finish_reason?: FinishReason;
  provider_request_id?: string;
}

interface Reply extends Metered {
  id: string;
  model: string;
  provider: string;
  usage: Usage;
  provider_request_id?: string;
  gateway: { fallback_used: boolean; retries: number; latency_ms: number };
}

export type ChatReply = Reply & FinalMessage;

export interface EmbeddingsReply<Vector = number[]> extends Reply {
  data: { index: number; embedding: Vector }[];
}

export interface ImageReply extends Reply {
  data: { b64_json?: string; url?: string; revised_prompt?: string }[];
}

export interface ModelList {
  object: 'list';
  data: { id: string; object: 'model'; provider: string; capabilities: string[] }[];
}

export interface Attempt extends Metered {
  model: string;
  provider: string;
  result: string;
  status?: number;
  provider_request_id?: string;
  duration_ms?: number;
}

export interface Receipt extends Metered {
  id: string;
  status: 'open' | 'final';
  outcome?: Outcome;
  reason?: string;
  operation: 'chat' | 'embeddings' | 'images';
  requested_model: string;
  model?: string;
  provider?: string;
  /** What budgets counted, where that is not `cost`. */
  spent?: Cost;
  attempts: Attempt[];
  key: { id: string; name: string; project: string };
  user?: EndUser;
  metadata?: Record<string, unknown>;
  timings: { started_at: string; ended_at?: string; first_event_ms?: number; duration_ms?: number };
  /** 1 when this corrects the record of a request whose worker was thought to have crashed. */
  revision?: number;
}

export interface ClientToken {
  token: string;
  expires_at: string;
  end_user_id: string;
}
