import type { Outcome } from 'roadie-client';

export const OUTCOME_LABELS: Record<Outcome, string> = {
  ok: 'Completed',
  client_disconnected: 'Client left',
  timeout: 'Timed out',
  provider_stream_interrupted: 'Interrupted',
  failed: 'Failed',
};

export const OUTCOMES = Object.keys(OUTCOME_LABELS) as Outcome[];

export const REASONS: Record<string, string> = {
  closed: 'The client closed the connection, or stopped reading.',
  cancelled: 'The request was cancelled through the API.',
  dropped: 'The provider’s connection ended before the answer did.',
  provider_error: 'The provider reported an error in the middle of the answer.',
  malformed: 'The provider sent something that could not be read.',
  gateway_error: 'The gateway failed. Its log has the cause, under this request’s id.',
  gateway_crashed: 'The worker died. Usage is from the last progress that it saved.',
  deadline: 'The request’s deadline passed.',
  idle: 'The provider was silent for too long.',
  shutdown: 'The gateway shut down before the answer ended.',
  rejected: 'The request was refused as it stands.',
  unavailable: 'No target could answer.',
};
