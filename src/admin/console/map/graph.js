// Turns a vhost's topology into the boxes and edges of its map.

/** @import {Topology} from '../core/types.js' */
import { href } from '../core/address.js';
import * as format from '../core/format.js';
import { exchangeSegment, exchangeTitle } from '../parts/values.js';

/** @typedef {'exchange' | 'queue' | 'consumer'} Kind */
/** @typedef {{id: string, kind: Kind, name: string, note: string, link: string, trouble: '' | 'stuck' | 'down'}} Box */
/** @typedef {{from: string, to: string, rate: number | null, about: string}} Edge One for dead letters has no rate. */
/** @typedef {{boxes: Box[], edges: Edge[]}} Graph */

/**
 * @param {Kind} kind
 * @param {string} name
 */
const idOf = (kind, name) => `${kind}:${name}`;

/**
 * @param {string} vhost
 * @param {Topology} topology
 * @returns {Graph}
 */
export function graphOf(vhost, { exchanges, queues, bindings, consumers }) {
  /** @type {Edge[]} */
  const edges = [
    ...bindings.map(({ source, destination, destination_type, routing_keys, count, rate }) => ({
      from: idOf('exchange', source),
      to: idOf(destination_type, destination),
      rate,
      about: [...routing_keys.map((key) => key || '(empty)'), ...(count > routing_keys.length ? ['…'] : [])].join(', '),
    })),
    ...consumers.map(({ queue, connection, count, rate }) => ({
      from: idOf('queue', queue),
      to: idOf('consumer', connection),
      rate,
      about: format.plural(count, 'consumer'),
    })),
    ...queues.flatMap(({ name, dead_letter_exchange: exchange, dead_letter_routing_key: key }) => {
      if (exchange === null) return [];
      const to = exchange === '' && key !== null ? idOf('queue', key) : idOf('exchange', exchange);
      return [
        {
          from: idOf('queue', name),
          to,
          rate: null,
          about: `Dead letters${key === null ? '' : `, with the key ${key}`}`,
        },
      ];
    }),
  ];
  const linked = new Set(edges.flatMap(({ from, to }) => [from, to]));
  // Each vhost has the built-in exchanges, and most of them are never used.
  const used = exchanges.filter(
    ({ name, rate_in }) => rate_in > 0 || linked.has(idOf('exchange', name)) || (name && !name.startsWith('amq.')),
  );
  const connections = new Map(consumers.map(({ connection, name }) => [connection, name]));

  /** @type {Box[]} */
  const boxes = [
    ...used.map(({ name, type, rate_in, rate_out }) =>
      box('exchange', name, {
        name: exchangeTitle(name),
        note: `${type} · ${format.rate(rate_in)} in`,
        link: href('exchanges', vhost, exchangeSegment(name)),
        trouble: rate_in > 0 && rate_out === 0 ? 'stuck' : '',
      }),
    ),
    ...queues.map(({ name, stale, messages, consumers: count, dead_end }) => {
      const depth = messages === null ? 'unknown' : format.compact(messages);
      const remark = dead_end ? '· dead end' : count ? 'queued' : '· no consumer';
      return box('queue', name, {
        name,
        note: stale ? `down · ${messages === null ? 'depth unknown' : `last had ${depth}`}` : `${depth} ${remark}`,
        link: href('queues', vhost, name),
        trouble: stale ? 'down' : dead_end || (messages && !count) ? 'stuck' : '',
      });
    }),
    ...[...connections].map(([connection, name]) =>
      box('consumer', connection, {
        name: name ?? 'Unnamed client',
        note: connection.split(' -> ')[0],
        link: href('connections', connection),
        trouble: '',
      }),
    ),
  ];
  const known = new Set(boxes.map(({ id }) => id));
  return { boxes, edges: edges.filter(({ from, to }) => known.has(from) && known.has(to)) };
}

/**
 * @param {Kind} kind
 * @param {string} name
 * @param {Omit<Box, 'id' | 'kind'>} rest
 */
function box(kind, name, rest) {
  return { id: idOf(kind, name), kind, ...rest };
}
