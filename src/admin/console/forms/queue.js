// Declaring, altering, purging and deleting a queue.

/** @import {Named, Queue} from '../core/types.js' */
/** @import {Kind} from '../parts/table-field.js' */
import { go, href } from '../core/address.js';
import { get, path, request, withQuery } from '../core/api.js';
import { confirmDestruction, openForm, quoted } from '../parts/dialog.js';
import { checkField, selectField, textField, vhostField } from '../parts/fields.js';
import { tableField } from '../parts/table-field.js';
import { confirmRemoval } from './removal.js';

export const QUEUE_TYPES = ['classic', 'quorum', 'stream'];

/** @type {Record<string, Kind>} What a policy may set. As an argument, each starts with `x-`. */
export const QUEUE_SETTINGS = {
  'message-ttl': 'number',
  expires: 'number',
  'max-length': 'number',
  'max-length-bytes': 'number',
  overflow: 'text',
  'dead-letter-exchange': 'text',
  'dead-letter-routing-key': 'text',
  'dead-letter-strategy': 'text',
  'delivery-limit': 'number',
  'consumer-timeout': 'number',
  'max-age': 'text',
  'delayed-retry-type': 'text',
  'delayed-retry-min': 'number',
  'delayed-retry-max': 'number',
  'delayed-retry-multiplier': 'number',
  'deduplication-window': 'number',
  'deduplication-max-ids': 'number',
  'group-header': 'text',
};

/** @type {Record<string, Kind>} */
const ARGUMENTS = {
  ...Object.fromEntries(Object.entries(QUEUE_SETTINGS).map(([name, kind]) => [`x-${name}`, kind])),
  'x-max-priority': 'number',
  'x-single-active-consumer': 'boolean',
};

export async function declareQueue() {
  const name = textField('Name', { required: true });
  const vhost = await vhostField();
  const type = selectField('Type', [['', "The vhost's default"], ...QUEUE_TYPES], { half: true });
  const durable = checkField('Durable', true, 'Survives a restart.');
  const autoDelete = checkField('Auto-delete', false, 'Is deleted when its last consumer leaves.');
  const extra = tableField('Arguments', 'argument', { known: ARGUMENTS });
  openForm({
    title: 'Declare a queue',
    action: 'Declare',
    fields: [name, vhost, type, durable, autoDelete, extra],
    async submit() {
      const all = { ...(type.value() && { 'x-queue-type': type.value() }), ...extra.value() };
      const body = { durable: durable.value(), auto_delete: autoDelete.value(), arguments: all };
      const { status } = await request('PUT', path`queues/${vhost.value()}/${name.value()}`, { body });
      go(href('queues', vhost.value(), name.value()));
      return status === 201 ? 'Queue declared.' : 'That queue already exists.';
    },
  });
}

/** @param {Named} queue */
export async function alterQueue({ vhost, name }) {
  const target = path`queues/${vhost}/${name}`;
  /** @type {Queue} */
  const queue = await get(`${target}?columns=arguments`);
  const before = Object.entries(queue.arguments).filter(([key]) => key !== 'x-queue-type');
  const after = tableField('Arguments', 'argument', { known: ARGUMENTS, value: Object.fromEntries(before) });
  openForm({
    title: `Alter ${name}`,
    action: 'Alter',
    text: 'The queue keeps its messages. Clients may declare it with the old arguments or the new ones.',
    fields: [after],
    async submit() {
      const removed = Object.fromEntries(before.map(([key]) => [key, null]));
      await request('PATCH', target, { body: { arguments: { ...removed, ...after.value() } } });
      return 'Queue altered.';
    },
  });
}

/** @param {Named} queue */
export function purgeQueue({ vhost, name }) {
  confirmRemoval({
    action: 'Purge queue',
    text: ['Every waiting message in ', quoted(name), ' of vhost ', quoted(vhost), ' will be lost.'],
    target: path`queues/${vhost}/${name}/contents`,
    done: 'Queue purged.',
  });
}

/** @param {Named} queue */
export function deleteQueue({ vhost, name }) {
  const ifEmpty = checkField('Only if it is empty');
  const ifUnused = checkField('Only if it has no consumers');
  confirmDestruction({
    title: 'Delete queue?',
    action: 'Delete queue',
    text: [quoted(name), ' of vhost ', quoted(vhost), ' will be deleted with its messages and bindings.'],
    fields: [ifEmpty, ifUnused],
    async submit() {
      const conditions = { 'if-empty': ifEmpty.value(), 'if-unused': ifUnused.value() };
      await request('DELETE', withQuery(path`queues/${vhost}/${name}`, conditions));
      go(href('queues'));
      return 'Queue deleted.';
    },
  });
}
