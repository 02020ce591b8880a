// Binding and unbinding.

/** @import {Binding} from '../core/types.js' */
import { path, request } from '../core/api.js';
import { openForm, quoted } from '../parts/dialog.js';
import { nameField, selectField, textField } from '../parts/fields.js';
import { tableField } from '../parts/table-field.js';
import { exchangesGoingWith } from './cascade.js';
import { confirmRemoval } from './removal.js';

/** @param {{vhost: string, source: string, destination_type: string, destination: string}} ends */
function between({ vhost, source, destination_type, destination }) {
  return path`bindings/${vhost}/e/${source}/${destination_type === 'queue' ? 'q' : 'e'}/${destination}`;
}

/**
 * Asks for the end that is not given.
 * @param {Pick<Binding, 'vhost'> & Partial<Binding>} given
 */
export function bind({ vhost, source, destination, destination_type = 'queue' }) {
  const from = nameField('From exchange', () => path`exchanges/${vhost}`, { value: source });
  const kind = selectField('To', ['queue', 'exchange'], { value: destination_type, half: true });
  const to = nameField('Destination', () => path`${`${kind.value()}s`}/${vhost}`, { value: destination, half: true });
  const key = textField('Routing key', { hint: 'For a topic exchange, * is one word and # is any number of them.' });
  const extra = tableField('Arguments', 'argument', {
    known: { 'x-match': { kind: 'text', hint: 'For a headers exchange: all, any, all-with-x or any-with-x.' } },
  });
  return openForm({
    title: source ? `Bind from ${source}` : `Bind to ${destination}`,
    action: 'Bind',
    fields: [...(source ? [kind, to] : [from]), key, extra],
    async submit() {
      const ends = { vhost, source: from.value(), destination_type: kind.value(), destination: to.value() };
      await request('POST', between(ends), { body: { routing_key: key.value(), arguments: extra.value() } });
      return 'Bound.';
    },
  });
}

/** @param {Binding} binding */
export function unbind(binding) {
  const { vhost, source, destination, routing_key, properties_key } = binding;
  const key = routing_key ? [' by the key ', quoted(routing_key)] : [' by this binding'];
  return confirmRemoval({
    action: 'Unbind',
    async assess(signal) {
      const text = [quoted(source), ' will no longer route to ', quoted(destination), ...key, '.'];
      const more = await exchangesGoingWith(vhost, binding, signal);
      return { ...more, text: [...text, more.text] };
    },
    target: between(binding) + path`/${properties_key}`,
    done: 'Unbound.',
  });
}
