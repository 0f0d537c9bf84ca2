import type { ReceiptPage, RequestsQuery, UsageQuery, UsageReport } from './ledger.js';
import type {
  ChatParams,
  ChatStreamParams,
  ClientTokenParams,
  CreateOptions,
  EmbeddingsParams,
  ImageParams,
  RequestOptions,
  StreamOptions,
} from './params.js';
import type { ChatReply, ClientToken, EmbeddingsReply, ImageReply, ModelList, Receipt } from './replies.js';
import { ChatStream } from './stream.js';
import { type ClientOptions, Transport } from './transport.js';

type Vector<Params> = Params extends { encoding_format: 'base64' } ? string : number[];

function requestPath(id: string): string {
  if (typeof id !== 'string' || /^\.*$/.test(id)) throw new TypeError('A request id is required.');
  return `/requests/${encodeURIComponent(id)}`;
}

export class Roadie {
  readonly #transport: Transport;

  constructor(options: ClientOptions = {}) {
    this.#transport = new Transport(options);
  }

  readonly chat = {
    create: (params: ChatParams, options?: CreateOptions): Promise<ChatReply> => this.#ask('/chat', params, options),
    stream: (params: ChatStreamParams, options: StreamOptions = {}): ChatStream =>
      new ChatStream(this.#transport, params, options),
  };

  readonly embeddings = {
    create: <Params extends EmbeddingsParams>(
      params: Params,
      options?: CreateOptions,
    ): Promise<EmbeddingsReply<Vector<Params>>> => this.#ask('/embeddings', params, options),
  };

  readonly images = {
    generate: (params: ImageParams, options?: CreateOptions): Promise<ImageReply> =>
      this.#ask('/images/generations', params, options),
  };

  readonly models = {
    list: (options?: RequestOptions): Promise<ModelList> => this.#get('/models', {}, options),
  };

  readonly requests = {
    get: async (id: string, options?: RequestOptions): Promise<Receipt> => this.#get(requestPath(id), {}, options),
    /** Stops the request, and returns its final receipt, also if it had already ended. */
    cancel: async (id: string, options?: RequestOptions): Promise<Receipt> =>
      this.#transport.json({ method: 'POST', path: `${requestPath(id)}/cancel` }, options),
    list: (query: RequestsQuery = {}, options?: RequestOptions): Promise<ReceiptPage> =>
      this.#get('/requests', query, options),
  };

  readonly usage = {
    get: (query: UsageQuery = {}, options?: RequestOptions): Promise<UsageReport> =>
      this.#get('/usage', query, options),
  };

  readonly clientTokens = {
    create: (params: ClientTokenParams, options?: RequestOptions): Promise<ClientToken> =>
      this.#transport.json({ method: 'POST', path: '/client-tokens', body: params }, options),
  };

  #get<T>(path: string, query: object, options?: RequestOptions): Promise<T> {
    return this.#transport.json({ method: 'GET', path, query }, options);
  }

  async #ask<T>(path: string, body: object, options?: CreateOptions): Promise<T> {
    // The gateway would stream, and charge for, an answer that this call cannot read.
    if ('stream' in body && body.stream) throw new TypeError('To stream, call chat.stream.');
    return this.#transport.json({ method: 'POST', path, body, charged: true }, options);
  }
}
