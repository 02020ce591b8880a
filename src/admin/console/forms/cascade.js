// What the broker deletes by itself when something else goes, so that a question can name that too.

/** @import {Content} from '../core/dom.js' */
/** @import {Binding, Connection, Consumer, Exchange, Queue} from '../core/types.js' */
import { get, path } from '../core/api.js';
import { h } from '../core/dom.js';
import { plural } from '../core/format.js';
import { quoted } from '../parts/dialog.js';
import { bullets } from '../parts/loss.js';

/** @typedef {Pick<Binding, 'destination_type' | 'destination'>} End */

const MOST_NAMED = 100;

/**
 * How many messages something has, as far as the broker knows.
 * @param {number | null | undefined} number
 * @param {boolean} [stale]
 */
export function messageCount(number, stale) {
  if (number == null) return 'an unknown number of messages';
  return plural(number, 'message') + (stale ? ', or more: the count is stale' : '');
}

/** @param {Exchange} exchange */
export const delayedLoss = ({ delay_queue, messages_delayed, stale }) =>
  delay_queue && ` What waits in it for its time will be lost: ${messageCount(messages_delayed, stale)}.`;

/** @param {Content[]} lines */
const listOf = (lines) => h('div', {}, bullets(lines.slice(0, MOST_NAMED), lines.length));

/**
 * The auto-delete exchanges that lose their last binding, if a destination goes, or just one binding to it.
 * @param {string} vhost
 * @param {End | Binding} going
 * @param {AbortSignal} signal
 */
export async function exchangesGoingWith(vhost, going, signal) {
  const columns = 'name,auto_delete,delay_queue,messages_delayed,stale';
  /** @type {Exchange[]} */
  const all = await get(`${path`exchanges/${vhost}`}?columns=${columns}`, signal);
  const candidates = new Map(all.filter((one) => one.auto_delete).map((one) => [one.name, one]));
  /** @type {Map<string, Exchange>} */
  const gone = new Map();
  if (!('source' in going) && going.destination_type === 'exchange') candidates.delete(going.destination);

  /** @param {Binding} binding */
  const goes = ({ source, destination, destination_type: type, properties_key: key }) =>
    (type === 'exchange' && gone.has(destination)) ||
    (type === going.destination_type &&
      destination === going.destination &&
      (!('source' in going) || (source === going.source && key === going.properties_key)));

  // It grows, since each exchange that goes takes the bindings to it along.
  const ends = candidates.size ? [going] : [];
  for (const { destination: name, destination_type: type } of ends) {
    const list =
      type === 'queue' ? path`queues/${vhost}/${name}/bindings` : path`exchanges/${vhost}/${name}/bindings/destination`;
    /** @type {Binding[]} */
    const inward = await get(list, signal);
    for (const source of new Set(inward.filter(goes).map((binding) => binding.source))) {
      const exchange = candidates.get(source);
      if (!exchange || gone.has(source)) continue;
      /** @type {Binding[]} */
      const outward = await get(path`exchanges/${vhost}/${source}/bindings/source`, signal);
      if (!outward.every(goes)) continue;
      gone.set(source, exchange);
      ends.push({ destination_type: 'exchange', destination: source });
    }
  }
  const exchanges = [...gone.values()];
  const fate = ' loses its last binding, so the exchange will be deleted too.';
  return {
    size: exchanges.reduce((sum, one) => sum + (one.messages_delayed ?? 0), 0),
    terms: JSON.stringify(exchanges.map(({ name, stale }) => [name, stale])),
    text: listOf(exchanges.map((one) => [quoted(one.name), fate, delayedLoss(one)])),
  };
}

/**
 * The queues that go when these connections close: their exclusive ones, and the auto-delete ones that only they
 * consume from.
 * @param {Connection[]} connections Only the exclusive queues that each lists are counted.
 * @param {AbortSignal} signal
 */
export async function queuesGoingWith(connections, signal) {
  const columns = 'name,vhost,auto_delete,exclusive,consumers,messages,stale';
  const names = new Set(connections.map(({ name }) => name));
  /** @type {Queue[]} */
  const gone = [];
  for (const vhost of new Set(connections.map((connection) => connection.vhost))) {
    /** @type {[Queue[], Consumer[]]} */
    const [queues, consumers] = await Promise.all([
      get(`${path`queues/${vhost}`}?columns=${columns}`, signal),
      get(`${path`consumers/${vhost}`}?columns=queue,channel_details`, signal),
    ]);
    const own = consumers.filter(({ channel_details: { connection_name = '' } }) => names.has(connection_name));
    const byQueue = Map.groupBy(own, ({ queue }) => queue.name);
    const here = connections.filter((connection) => connection.vhost === vhost);
    const owned = new Set(here.flatMap(({ exclusive_queues = [] }) => exclusive_queues.map(({ name }) => name)));
    for (const queue of queues) {
      const isAbandoned = queue.auto_delete && (byQueue.get(queue.name)?.length ?? 0) >= (queue.consumers || 1);
      if (isAbandoned || owned.has(queue.name)) gone.push(queue);
    }
  }
  /** @param {Queue} queue */
  const line = ({ name, exclusive, messages, stale }) => [
    `Its ${exclusive ? 'exclusive' : 'auto-delete'} queue `,
    quoted(name),
    ` will be deleted with ${messageCount(messages, stale)}.`,
  ];
  return { size: gone.reduce((sum, { messages = 0 }) => sum + messages, 0), text: listOf(gone.map(line)) };
}
