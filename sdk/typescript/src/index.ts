export { Roadie } from './client.js';
export type { GetToken } from './credentials.js';
export {
  APIConnectionError,
  APIConnectionTimeoutError,
  APIError,
  APIUserAbortError,
  AuthenticationError,
  BudgetError,
  IdempotencyError,
  InternalServerError,
  InvalidRequestError,
  NotFoundError,
  PermissionDeniedError,
  ProviderError,
  RateLimitError,
  RequestCancelledError,
  RoadieError,
} from './errors.js';
export type * from './ledger.js';
export type * from './params.js';
export type * from './replies.js';
export type { ChatStream } from './stream.js';
export type { ClientOptions } from './transport.js';
