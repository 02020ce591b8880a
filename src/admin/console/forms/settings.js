// The settings of queues, with their kinds and units.

/** @import {Queue} from '../core/types.js' */
/** @import {Setting} from '../parts/table-field.js' */
import { same } from '../core/json.js';

export const QUEUE_TYPES = ['classic', 'quorum', 'stream'];

/** @type {(hint?: string) => Setting} */
export const text = (hint) => ({ kind: 'text', hint });
/** @type {(hint?: string, unit?: Setting['unit']) => Setting} */
export const number = (hint, unit) => ({ kind: 'number', hint, unit });
/** @param {string} hint */
const time = (hint) => number(hint, 'milliseconds');

/** @type {Record<string, Setting>} What a policy may set. As an argument, each starts with `x-`. */
export const QUEUE_SETTINGS = {
  'message-ttl': time('A message that has waited so long is dropped or dead-lettered.'),
  expires: time('The queue is deleted with its messages once it is unused for so long.'),
  'max-length': number('In messages that wait.'),
  'max-length-bytes': number('For the bodies of the messages that wait.', 'bytes'),
  overflow: text('At the limit: drop-head, reject-publish or reject-publish-dlx.'),
  'dead-letter-exchange': text('Empty is the default exchange.'),
  'dead-letter-routing-key': text('Without it, a dead letter keeps its own.'),
  'dead-letter-strategy': text('For a quorum queue: at-most-once or at-least-once.'),
  'delivery-limit': number('How many times a message may come back from consumers.'),
  'consumer-timeout': time('How long a consumer may hold a message.'),
  'rewind-window': time('Messages are kept for so long after they have left, and can be put back.'),
  'max-age': text('For a stream: a number and one of Y, M, D, h, m and s, such as 7D.'),
  'delayed-retry-type': text('disabled, all, failed or returned.'),
  'delayed-retry-min': time('The wait before the first retry.'),
  'delayed-retry-max': time('The longest wait before a retry.'),
  'delayed-retry-multiplier': number('By which each wait grows: from 1 to 1000.'),
  'deduplication-window': time('How long a message id is remembered.'),
  'deduplication-max-ids': number('How many message ids are remembered.'),
  'group-header': text("The header that names a message's group."),
  'queue-leader-locator': text('balanced or client-local.'),
  'queue-master-locator': text("RabbitMQ's older name for queue-leader-locator."),
  'initial-cluster-size': number('How many replicas a stream has.'),
  'queue-mode': text('It is accepted, and changes nothing.'),
  ...Object.fromEntries(
    ['queue-version', 'max-in-memory-length', 'max-in-memory-bytes', 'stream-max-segment-size-bytes'].map((name) => [
      name,
      number('It is accepted, and changes nothing.'),
    ]),
  ),
};

/** @type {Record<string, Setting>} */
export const ARGUMENTS = {
  ...Object.fromEntries(Object.entries(QUEUE_SETTINGS).map(([name, setting]) => [`x-${name}`, setting])),
  'x-max-priority': number('Up to 255.'),
  'x-single-active-consumer': { kind: 'boolean' },
  'x-quorum-initial-group-size': number('How many replicas a quorum queue has.'),
  'x-queue-type': text(`${QUEUE_TYPES.join(', ')}.`),
};

/**
 * What holds in place of these arguments, for each that a policy overrides or sets.
 * @param {Pick<Queue, 'arguments' | 'effective_arguments'>} queue
 * @param {string[]} [names]
 */
export function overridden({ arguments: own, effective_arguments: effective }, names = Object.keys(own)) {
  const differing = names.filter((name) => Object.hasOwn(effective, name) && !same(own[name], effective[name]));
  return Object.fromEntries(differing.map((name) => [name, effective[name]]));
}
