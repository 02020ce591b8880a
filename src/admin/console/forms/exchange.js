// Declaring and deleting an exchange.

/** @import {Exchange, Named} from '../core/types.js' */
import { go, href } from '../core/address.js';
import { get, lengthOf, path, request } from '../core/api.js';
import { plural } from '../core/format.js';
import { openForm, quoted } from '../parts/dialog.js';
import { checkField, newNameField, selectField, vhostField } from '../parts/fields.js';
import { tableField } from '../parts/table-field.js';
import { delayedLoss, exchangesGoingWith } from './cascade.js';
import { confirmRemoval } from './removal.js';
import { text } from './settings.js';

export async function declareExchange() {
  const name = newNameField();
  const vhost = await vhostField();
  /** @type {{exchange_types: {name: string}[]}} */
  const { exchange_types: types } = await get('overview?columns=exchange_types');
  const names = types.map(({ name }) => name);
  const type = selectField('Type', names, { half: true });
  const durable = checkField('Durable', true, 'Survives a restart.');
  const autoDelete = checkField('Auto-delete', false, 'Is deleted when its last binding goes.');
  const internal = checkField('Internal', false, 'Takes messages only from other exchanges.');
  const extra = tableField('Arguments', 'argument', {
    known: {
      'alternate-exchange': text('Gets what matches no binding.'),
      'x-delayed-type': text('How a delayed exchange routes, such as direct.'),
    },
  });
  return openForm({
    title: 'Declare an exchange',
    action: 'Declare',
    fields: [name, vhost, type, durable, autoDelete, internal, extra],
    async submit() {
      const flags = { durable: durable.value(), auto_delete: autoDelete.value(), internal: internal.value() };
      const body = { type: type.value(), ...flags, arguments: extra.value() };
      const { status } = await request('PUT', path`exchanges/${vhost.value()}/${name.value()}`, { body });
      go(href('exchanges', vhost.value(), name.value()));
      return status === 201
        ? 'Exchange declared.'
        : { tone: 'warning', text: 'That exchange already exists, and is left as it is.' };
    },
  });
}

/** @param {Named} exchange */
export function deleteExchange({ vhost, name }) {
  const target = path`exchanges/${vhost}/${name}`;
  return confirmRemoval({
    action: 'Delete exchange',
    target,
    done: 'Exchange deleted.',
    section: 'exchanges',
    async assess(signal) {
      const ends = Promise.all(['source', 'destination'].map((end) => lengthOf(`${target}/bindings/${end}`, signal)));
      /** @type {[Exchange, number[]]} */
      const [exchange, [from, to]] = await Promise.all([get(target, signal), ends]);
      const more = await exchangesGoingWith(vhost, { destination_type: 'exchange', destination: name }, signal);
      const lost = ` will be deleted with ${plural(from + to, 'binding')}. Publishing to it will fail.`;
      return {
        size: (exchange.messages_delayed ?? 0) + more.size,
        terms: more.terms,
        isUncertain: exchange.stale,
        text: [quoted(name), ' of vhost ', quoted(vhost), lost, delayedLoss(exchange), more.text],
      };
    },
  });
}
