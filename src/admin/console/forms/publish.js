// Publishing a message.

/** @import {Named} from '../core/types.js' */
/** @import {Setting} from '../parts/table-field.js' */
import { call, path } from '../core/api.js';
import { plural } from '../core/format.js';
import { openForm } from '../parts/dialog.js';
import { checkField, textArea, textField } from '../parts/fields.js';
import { tableField } from '../parts/table-field.js';
import { exchangeSegment, exchangeTitle } from '../parts/values.js';
import { explain } from './route.js';
import { number, text } from './settings.js';

/** @type {Record<string, Setting>} */
const PROPERTIES = {
  content_type: text(),
  content_encoding: text(),
  priority: number(),
  correlation_id: text(),
  reply_to: text(),
  expiration: { kind: 'text', unit: 'milliseconds' },
  message_id: text(),
  timestamp: number('In seconds since 1970.'),
  type: text(),
  user_id: text(),
  app_id: text(),
};

/**
 * @param {Named} exchange
 * @param {string} [queue] Given with the default exchange, it is the routing key.
 */
export function publish({ vhost, name }, queue) {
  const key = textField('Routing key', { value: queue });
  const payload = textArea('Payload');
  const base64 = checkField('The payload is Base64');
  const persistent = checkField('Persistent', true);
  const headers = tableField('Headers', 'header', {
    known: { 'x-delay': number('For a delayed exchange.', 'milliseconds') },
  });
  const others = tableField('Properties', 'property', { known: PROPERTIES });
  let published = 0;
  return openForm({
    title: `Publish to ${queue ?? exchangeTitle(name)}`,
    action: 'Publish',
    repeat: true,
    fields: [!queue && key, payload, base64, persistent, headers, others],
    async submit() {
      const unknown = Object.keys(others.value()).find((each) => !Object.hasOwn(PROPERTIES, each));
      if (unknown) throw new Error(`"${unknown}" is not a property. Use ${Object.keys(PROPERTIES).join(', ')}.`);
      const body = {
        routing_key: key.value(),
        payload: payload.value(),
        payload_encoding: base64.value() ? 'base64' : 'string',
        properties: { delivery_mode: persistent.value() ? 2 : 1, headers: headers.value(), ...others.value() },
      };
      /** @type {{routed: boolean}} */
      const { routed } = await call('POST', path`exchanges/${vhost}/${exchangeSegment(name)}/publish`, { body });
      if (!routed) throw new Error('The message was published, but reached no queue.');
      const done = `${plural(++published, 'message')} published`;
      if (!Object.hasOwn(body.properties.headers, 'x-delay')) return `${done} and routed.`;
      // A delayed exchange calls every message routed, since it routes only when that is due.
      const route = await explain(
        { vhost, name },
        { routing_key: body.routing_key, properties: body.properties },
      ).catch(() => null);
      if (route?.routed) return `${done}. ${route.summary} If it passes a delayed exchange, it waits there first.`;
      const fate = route ? 'it would reach no queue, and be dropped when it is due' : 'where it will go is not known';
      return { tone: 'warning', text: `${done}, but with the present bindings ${fate}.` };
    },
  });
}
