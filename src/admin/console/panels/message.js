// One message, with what has happened to it.

/** @import {Content} from '../core/dom.js' */
/** @import {Holder, Message, Table} from '../core/types.js' */
import { h } from '../core/dom.js';
import { bytes, count, duration, field, moment } from '../core/format.js';
import { SHOWN_BYTES } from '../forms/sifting.js';
import { facts } from '../parts/panel.js';
import { code, exchangeLink, faint, flags, link, pairs, queueLink } from '../parts/values.js';

const DEATHS = new Map([
  ['rejected', 'Rejected by a consumer of '],
  ['expired', 'Expired in '],
  ['maxlen', 'Pushed out by the limit of '],
  ['delivery_limit', 'Reached the delivery limit of '],
]);

/**
 * As much of its body as it has.
 * @param {Message} message
 */
export function bodyOf({ payload, payload_encoding }) {
  return new Blob([
    payload_encoding === 'base64' ? Uint8Array.from(atob(payload), (byte) => byte.charCodeAt(0)) : payload,
  ]);
}

/**
 * The header `x-death`, oldest first. Any client can set it, so it may be something else.
 * @param {string} vhost
 * @param {unknown} deaths
 */
function story(vhost, deaths) {
  const isDeath = (/** @type {Table | null} */ death) =>
    typeof death?.queue === 'string' && typeof death.reason === 'string';
  if (!Array.isArray(deaths) || !deaths.length || !deaths.every(isDeath)) return null;
  const steps = deaths
    .toReversed()
    .map(({ queue, reason, count: times, time, exchange, 'routing-keys': keys }) =>
      h(
        'li',
        {},
        DEATHS.get(reason) ?? `Died (${reason}) in `,
        queueLink(vhost, queue),
        times > 1 && ` ${count(times)} times`,
        typeof time === 'number' && `${times > 1 ? ', first' : ''} at ${moment(time * 1000)}`,
        '.',
        typeof exchange === 'string' && [' It had come through ', exchangeLink(vhost, exchange)],
        Array.isArray(keys) && [' with the key ', code(field(keys[0] ?? '')), '.'],
      ),
    );
  return h('ol', { class: 'story' }, steps);
}

/** @param {Holder | null} holder */
function holderOf(holder) {
  if (!holder) return { 'Held by': faint('Not known: it may just have been settled, or its node is out of reach.') };
  const { consumer_tag: tag, channel, connection, connection_name, user, held_for } = holder;
  return {
    'Held by': [tag === null ? 'A get' : link(tag, 'consumers', channel, tag), ` of user ${user}`],
    Connection: [link(connection, 'connections', connection), connection_name !== null && faint(connection_name)],
    'Held for': held_for === null ? faint('Not known') : duration(held_for),
  };
}

/**
 * @param {string} vhost
 * @param {Message} message
 * @param {Content} actions
 */
export function messageCard(vhost, message, actions) {
  const { exchange, routing_key, redelivered, properties, payload, payload_encoding, payload_bytes, holder } = message;
  const time = (/** @type {string | null | undefined} */ text) => text && moment(text);
  const { headers = {}, ...others } = properties;
  const { 'x-death': deaths, ...otherHeaders } = headers;
  const [history, base64] = [story(vhost, deaths), payload_encoding === 'base64'];
  const shown = payload.slice(0, base64 ? Math.ceil(SHOWN_BYTES / 3) * 4 : SHOWN_BYTES);
  const isCut = bodyOf({ ...message, payload: shown }).size < payload_bytes;
  // The flag of one that is held says what its next delivery would be.
  const marks = flags({ redelivered: redelivered && holder === undefined, Base64: base64, 'cut short': isCut });
  const about = facts({
    ...(holder !== undefined && holderOf(holder)),
    Exchange: exchangeLink(vhost, exchange),
    'Routing key': code(routing_key),
    Size: [h('span', {}, bytes(payload_bytes)), ...marks],
    Arrived: time(message.arrived_at),
    Left: time(message.left_at),
    Due: time(message.due_at),
    'Pending dead letter': message.dead_letter_reason,
    'Delivery count': message.delivery_count ? String(message.delivery_count) : null,
    History: history,
    Properties: pairs(others),
    Headers: pairs(history ? otherHeaders : headers),
  });
  return h(
    'article',
    { class: 'message' },
    about,
    h('div', {}, h('pre', { tabindex: 0 }, shown), h('div', { class: 'actions' }, actions)),
  );
}
