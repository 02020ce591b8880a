// The list of queues, and the page of one.

/** @import {Message, Queue} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
/** @import {Screen} from '../parts/panel.js' */
/** @import {Column, Layout} from '../parts/table.js' */
import { href } from '../core/address.js';
import { path, withQuery } from '../core/api.js';
import { h } from '../core/dom.js';
import * as format from '../core/format.js';
import { getMessages, publish } from '../forms/messages.js';
import { alterQueue, declareQueue, deleteQueue, purgeQueue } from '../forms/queue.js';
import { deleteMessages, peek, redrive } from '../forms/sifting.js';
import { bindingsTo } from '../panels/bindings.js';
import { flowsPanel } from '../panels/flows.js';
import { messagesPanel } from '../panels/messages.js';
import { place, replicasPanel } from '../panels/replicas.js';
import { clientsOfStream } from '../panels/streams.js';
import { depthChart, QUEUE_RATES } from '../parts/charts.js';
import { addButton, button, linkButton } from '../parts/controls.js';
import { inVhost, listing } from '../parts/listing.js';
import { columns, facts, panel, tiles } from '../parts/panel.js';
import { plot } from '../parts/plot.js';
import { minor, onSeveralNodes, rateColumn, textColumn } from '../parts/table.js';
import { badge, faint, figure, flags, link, nodeLink, pairs, queueLink, state } from '../parts/values.js';
import { consumersPanel } from './consumers.js';

/** @param {Queue} queue */
function features(queue) {
  return flags({ durable: queue.durable, 'auto-delete': queue.auto_delete, exclusive: queue.exclusive });
}

/** @param {Queue} queue */
function age({ oldest_message_age }) {
  return oldest_message_age == null ? '–' : format.duration(oldest_message_age);
}

/**
 * A figure that a queue lacks while nobody answers for it.
 * @param {number | undefined} value
 * @param {(value: number) => string} [write]
 */
const known = (value, write = format.count) => (value === undefined ? 'unknown' : write(value));

/**
 * @param {string} title
 * @param {'messages_ready' | 'messages_unacknowledged' | 'messages_delayed' | 'messages_dlx' | 'consumers'} field
 * @returns {Column<Queue>}
 */
function knownColumn(title, field) {
  /** @param {Queue} queue */
  const cell = (queue) => (queue.stale ? faint(known(queue[field])) : figure(queue[field]));
  return { title, sort: field, numeric: true, cell };
}

/** @param {Queue[]} queues */
const areSpread = (queues) => onSeveralNodes(queues) || queues.some((one) => one.replicas || one.state !== 'running');

/** @type {Layout<Queue>} */
const QUEUES = {
  key: (queue) => [queue.vhost, queue.name],
  none: 'No queues yet.',
  columns: [
    { title: 'Name', sort: 'name', cell: (queue) => queueLink(queue.vhost, queue.name) },
    minor(textColumn('Vhost', 'vhost')),
    minor(textColumn('Type', 'type')),
    minor({ title: 'Features', cell: (queue) => [...features(queue), queue.policy && badge(queue.policy, 'accent')] }),
    { title: 'Node', sort: 'node', when: areSpread, cell: place },
    knownColumn('Ready', 'messages_ready'),
    knownColumn('Unacked', 'messages_unacknowledged'),
    { ...knownColumn('Delayed', 'messages_delayed'), when: (all) => all.some((queue) => queue.messages_delayed) },
    { ...knownColumn('Dead letters', 'messages_dlx'), when: (all) => all.some((queue) => queue.messages_dlx) },
    knownColumn('Consumers', 'consumers'),
    minor({ title: 'Oldest', sort: 'oldest_message_age', numeric: true, cell: (queue) => faint(age(queue)) }),
    minor(rateColumn('In', 'publish')),
    minor(rateColumn('Out', 'deliver_get')),
  ],
};

/**
 * @param {View} view
 * @returns {Screen}
 */
export function queuesPage(view) {
  return {
    title: 'Queues',
    actions: addButton('Declare queue', declareQueue),
    body: listing(view, {
      path: inVhost('queues'),
      layout: QUEUES,
      sort: 'name',
      search: 'Search queues',
      perVhost: true,
    }),
  };
}

/**
 * @param {View} view
 * @param {string} vhost
 * @param {string} name
 * @returns {Screen}
 */
export function queuePage(view, vhost, name) {
  /** @type {Feed<Queue>} */
  const feed = view.poll(path`queues/${vhost}/${name}`);
  const holdsDelayed = name.startsWith('amq.delayed.');
  const [fetched, clients] = [h('div', { class: 'live' }), h('div', { class: 'live' })];
  feed.each(
    (queue) => queue.type !== 'stream' || clients.hasChildNodes() || clients.append(...clientsOfStream(view, queue)),
  );
  /** @param {Message[]} messages */
  function showMessages(messages) {
    fetched.replaceChildren(messagesPanel(vhost, messages, () => fetched.replaceChildren()));
    fetched.firstElementChild?.scrollIntoView({ block: 'nearest' });
  }
  return {
    title: name,
    badges: feed.show((queue) => [
      badge(queue.type, 'accent'),
      ...features(queue),
      queue.state !== 'running' && state(queue.state),
      queue.stale && badge('stale figures', 'warning'),
    ]),
    actions: [
      linkButton('Trace', withQuery(href('trace'), { vhost, queue: name })),
      button('Peek', () => peek({ vhost, name }, showMessages)),
      !holdsDelayed && [
        button('Publish', () => publish({ vhost, name: '' }, name)),
        button('Get messages', () => getMessages({ vhost, name }, showMessages)),
        button('Redrive', () => redrive({ vhost, name })),
        button('Alter', () => alterQueue({ vhost, name })),
      ],
      button('Delete messages', () => deleteMessages({ vhost, name }), 'danger'),
      button('Purge', () => purgeQueue({ vhost, name }), 'danger'),
      !holdsDelayed && button('Delete', () => deleteQueue({ vhost, name }), 'danger'),
    ],
    body: [
      feed.show(figures),
      fetched,
      columns(
        plot(view, feed, QUEUE_RATES),
        plot(
          view,
          feed,
          depthChart((/** @type {Queue} */ queue) => queue),
        ),
      ),
      feed.show(replicasPanel),
      clients,
      consumersPanel(feed),
      bindingsTo(view, { vhost, destination: name, destination_type: 'queue' }),
      columns(
        panel('Details', feed.show(details)),
        flowsPanel('Incoming', feed, (queue) => queue.incoming),
      ),
    ],
  };
}

/** @param {Queue} queue */
function figures(queue) {
  return tiles([
    { label: 'Ready', value: known(queue.messages_ready) },
    { label: 'Unacked', value: known(queue.messages_unacknowledged) },
    ...(queue.messages_delayed ? [{ label: 'Delayed', value: format.count(queue.messages_delayed) }] : []),
    ...(queue.messages_dlx ? [{ label: 'Pending dead letters', value: format.count(queue.messages_dlx) }] : []),
    { label: 'Consumers', value: known(queue.consumers) },
    { label: 'Oldest message', value: age(queue) },
    { label: 'Size of bodies', value: known(queue.message_bytes, format.bytes) },
    { label: 'Memory', value: known(queue.memory, format.bytes) },
  ]);
}

/** @param {Queue} queue */
function details({ vhost, policy, operator_policy, ...queue }) {
  return facts({
    Vhost: link(vhost, 'vhosts', vhost),
    Node: nodeLink(queue.node),
    State: state(queue.state),
    Arguments: pairs(queue.arguments),
    Policy: policy && link(policy, 'policies', vhost, policy),
    'Operator policy': operator_policy && link(operator_policy, 'operator-policies', vhost, operator_policy),
    'Set by policies': pairs(queue.effective_policy_definition),
    'Due, and waiting for their queue': queue.messages_overdue > 0 && format.count(queue.messages_overdue),
    'Waiting for their group': queue.messages_parked > 0 && format.count(queue.messages_parked),
    'Messages dropped': queue.messages_dropped > 0 && pairs(queue.messages_dropped_by_reason),
    'Ids remembered': queue.deduplication_ids > 0 && format.count(queue.deduplication_ids),
    'Duplicates dropped': queue.duplicates_dropped > 0 && format.count(queue.duplicates_dropped),
  });
}
