// Adding, editing and deleting a vhost.

/** @import {Queue, Vhost} from '../core/types.js' */
import { go, href } from '../core/address.js';
import { get, lengthOf, ONLY_NEW, path, request } from '../core/api.js';
import { plural } from '../core/format.js';
import { changesFrom } from '../core/json.js';
import { openForm, quoted } from '../parts/dialog.js';
import { checkField, newNameField, selectField, textField, words } from '../parts/fields.js';
import { messageCount } from './cascade.js';
import { confirmRemoval } from './removal.js';
import { QUEUE_TYPES } from './settings.js';

/** @param {Vhost} [old] Without it, the vhost is new. */
export function editVhost(old) {
  const name = newNameField({ value: old?.name });
  const description = textField('Description', { value: old?.description });
  const tags = textField('Tags', { value: old?.tags.join(', '), half: true });
  const type = selectField('Default queue type', QUEUE_TYPES, { value: old?.default_queue_type, half: true });
  const tracing = checkField('Firehose', old?.tracing, 'Copies each publish and delivery to amq.rabbitmq.trace.');
  const read = () => ({
    description: description.value(),
    tags: words(tags.value()),
    default_queue_type: type.value(),
    tracing: tracing.value(),
  });
  const before = old ? read() : {};
  return openForm({
    title: old ? `Edit ${old.name}` : 'New vhost',
    action: 'Save',
    fields: [!old && name, description, tags, type, tracing],
    async submit() {
      const options = { body: changesFrom(before, read()), headers: old ? { 'If-Match': '*' } : ONLY_NEW };
      await request('PUT', path`vhosts/${name.value()}`, options);
      go(href('vhosts', name.value()));
      return 'Vhost saved.';
    },
  });
}

/** @param {string} name */
export function deleteVhost(name) {
  const typed = textField('Type its name to confirm', { required: true });
  const target = path`vhosts/${name}`;
  return confirmRemoval({
    action: 'Delete vhost',
    target,
    done: 'Vhost deleted.',
    section: 'vhosts',
    fields: [typed],
    validate() {
      if (typed.value() !== name) throw new Error('That is not the name of this vhost.');
    },
    async assess(signal) {
      /** @type {[Vhost, Queue[], number]} */
      const [{ messages, stale, retained_messages: retained = 0 }, queues, connections] = await Promise.all([
        get(target, signal),
        get(path`queues/${name}?columns=name,messages_kept`, signal),
        lengthOf(`${target}/connections`, signal),
      ]);
      const kept = queues.reduce((sum, { messages_kept = 0 }) => sum + messages_kept, 0);
      const text = [
        quoted(name),
        ` will be deleted with its exchanges and policies, ${plural(queues.length, 'queue')} and ${messageCount(messages, stale)}.`,
        kept > 0 && ` It also loses ${plural(kept, 'message')} kept for a rewind.`,
        retained > 0 && ` It also loses ${plural(retained, 'retained MQTT message')}.`,
        ` ${plural(connections, 'connection')} will close.`,
      ];
      return { size: (messages ?? 0) + kept + retained, isUncertain: stale, text };
    },
  });
}
