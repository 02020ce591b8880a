// Asking where a message would go.

/** @import {Explanation, Named} from '../core/types.js' */
/** @import {Setting} from '../parts/table-field.js' */
import { call, path } from '../core/api.js';
import { openForm } from '../parts/dialog.js';
import { textField } from '../parts/fields.js';
import { tableField } from '../parts/table-field.js';
import { exchangeSegment, exchangeTitle } from '../parts/values.js';
import { number, text } from './settings.js';

/** @type {Record<string, Setting>} */
const HASHED = { message_id: text(), correlation_id: text(), timestamp: number('In seconds since 1970.') };

/**
 * Where the broker would route such a message now.
 * @param {Named} exchange
 * @param {{routing_key: string, properties: object}} body
 * @param {AbortSignal} [signal]
 * @returns {Promise<Explanation>}
 */
export const explain = ({ vhost, name }, body, signal) =>
  call('POST', path`exchanges/${vhost}/${exchangeSegment(name)}/explain`, { body, signal });

/**
 * Returns what opens the form, which starts with the last question.
 * @param {Named} exchange
 * @param {(key: string, explanation: Explanation) => void} show
 */
export function routeExplainer({ vhost, name }, show) {
  const key = textField('Routing key');
  const headers = tableField('Headers', 'header');
  const hashed = tableField('Properties that a hash may take', 'property', { known: HASHED });
  return () =>
    openForm({
      title: `Explain a route from ${exchangeTitle(name)}`,
      action: 'Explain',
      text: 'Nothing is published or counted.',
      fields: [key, headers, hashed],
      async check(signal) {
        const unknown = Object.keys(hashed.value()).find((each) => !Object.hasOwn(HASHED, each));
        if (unknown) throw new Error(`No hash takes "${unknown}". Use ${Object.keys(HASHED).join(', ')}.`);
        const body = { routing_key: key.value(), properties: { ...hashed.value(), headers: headers.value() } };
        return explain({ vhost, name }, body, signal);
      },
      submit: async (explanation) => show(key.value(), explanation),
    });
}
