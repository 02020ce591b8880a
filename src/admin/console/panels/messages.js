// Messages that were got from a queue, or peeked at.

/** @import {Message} from '../core/types.js' */
import { h } from '../core/dom.js';
import { bytes } from '../core/format.js';
import { iconButton } from '../parts/controls.js';
import { empty, facts, panel } from '../parts/panel.js';
import { code, exchangeLink, flags, pairs } from '../parts/values.js';

/**
 * @param {string} vhost
 * @param {Message[]} messages
 * @param {() => void} close
 */
export function messagesPanel(vhost, messages, close) {
  const all = messages.map((each) => message(vhost, each));
  return panel(
    'Messages',
    all.length ? all : empty('The queue had no such message.'),
    iconButton('close', 'Close', close),
  );
}

/**
 * @param {string} vhost
 * @param {Message} message
 */
function message(vhost, message) {
  const { exchange, routing_key, redelivered, properties, payload, payload_encoding, payload_bytes } = message;
  const time = (/** @type {string | null | undefined} */ text) => text && new Date(text).toLocaleString('en-GB');
  const { headers = {}, ...others } = properties;
  const base64 = payload_encoding === 'base64';
  const shown = base64 ? atob(payload).length : new Blob([payload]).size;
  const about = facts({
    Exchange: exchangeLink(vhost, exchange),
    'Routing key': code(routing_key),
    Size: [bytes(payload_bytes), ...flags({ redelivered, Base64: base64, 'cut short': shown < payload_bytes })],
    Arrived: time(message.arrived_at),
    Due: time(message.due_at),
    'Pending dead letter': message.dead_letter_reason,
    'Delivery count': message.delivery_count ? String(message.delivery_count) : null,
    Properties: pairs(others),
    Headers: pairs(headers),
  });
  return h('article', { class: 'message' }, about, h('pre', { tabindex: 0 }, payload));
}
