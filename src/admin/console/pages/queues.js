// The list of queues, and the page of one.

/** @import {Queue} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
/** @import {Screen} from '../parts/panel.js' */
/** @import {Column, Layout} from '../parts/table.js' */
import { href } from '../core/address.js';
import { get, path, withQuery } from '../core/api.js';
import { h } from '../core/dom.js';
import * as format from '../core/format.js';
import { getMessages } from '../forms/get.js';
import { deleteMessages, moveMessages } from '../forms/mending.js';
import { peek } from '../forms/peek.js';
import { publish } from '../forms/publish.js';
import { alterQueue, declareQueue, deleteQueue, purgeQueue } from '../forms/queue.js';
import { ARGUMENTS, overridden } from '../forms/settings.js';
import { queueAttention } from '../panels/attention.js';
import { bindingsTo } from '../panels/bindings.js';
import { queueEvents } from '../panels/events.js';
import { flowsPanel } from '../panels/flows.js';
import { historyPlots } from '../panels/history.js';
import { holdsDelayed, MessagesPanel } from '../panels/messages.js';
import { place, replicasPanel } from '../panels/replicas.js';
import { clientsOfStream } from '../panels/streams.js';
import { QUEUE_RATES } from '../parts/charts.js';
import { addButton, button, linkButton } from '../parts/controls.js';
import { inVhost, listing } from '../parts/listing.js';
import { columns, facts, panel, tiles } from '../parts/panel.js';
import { hiddenVhosts } from '../parts/scope.js';
import { doubt } from '../parts/table-field.js';
import { minor, onSeveralNodes, rateColumn, textColumn, VHOST } from '../parts/table.js';
import { badge, faint, figure, flags, link, nodeLink, pairs, queueLink, state, vhostBadge } from '../parts/values.js';
import { consumersPanel } from './consumers.js';

const SAMPLED = 'message_stats,messages_ready_details,messages_unacknowledged_details,oldest_message_age_details';

/** @param {Queue} queue */
function features(queue) {
  return flags({ durable: queue.durable, 'auto-delete': queue.auto_delete, exclusive: queue.exclusive });
}

/** @param {Queue} queue */
function age({ oldest_message_age, stale }) {
  if (stale && oldest_message_age === undefined) return 'unknown';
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
    VHOST,
    minor(textColumn('Type', 'type')),
    minor({ title: 'Features', cell: (queue) => [...features(queue), queue.policy && badge(queue.policy, 'accent')] }),
    minor({
      title: 'Node',
      sort: 'node',
      when: areSpread,
      cell: place,
      below: ({ state, stale }) => (stale ? `${state}, stale figures` : null),
    }),
    knownColumn('Ready', 'messages_ready'),
    knownColumn('Unacked', 'messages_unacknowledged'),
    {
      ...knownColumn('Delayed', 'messages_delayed'),
      minor: true,
      below: ({ messages_delayed: number }) => (number ? `${format.count(number)} delayed` : null),
      when: (all) => all.some((queue) => queue.messages_delayed),
    },
    {
      ...knownColumn('Dead letters', 'messages_dlx'),
      minor: true,
      below: ({ messages_dlx: number }) => (number ? format.plural(number, 'dead letter') : null),
      when: (all) => all.some((queue) => queue.messages_dlx),
    },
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
      gaps: hiddenVhosts,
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
  const target = path`queues/${vhost}/${name}`;
  /** @type {Feed<Queue>} */
  const feed = view.poll(target);
  const [messages, clients] = [new MessagesPanel(), h('div', { class: 'live' })];
  feed.each(
    (queue) => queue.type !== 'stream' || clients.hasChildNodes() || clients.append(...clientsOfStream(view, queue)),
  );
  return {
    title: name,
    badges: feed.show((queue) => [
      vhostBadge(vhost),
      badge(queue.type, 'accent'),
      ...features(queue),
      queue.state !== 'running' && state(queue.state),
      queue.stale && badge('stale figures', 'warning'),
    ]),
    actions: [
      linkButton('Trace', withQuery(href('trace'), { vhost, queue: name })),
      feed.show((queue) => actions(queue, messages)),
    ],
    body: [
      queueAttention(view, { vhost, name }),
      feed.show(figures),
      messages.element,
      ...historyPlots(view, feed, {
        load: (query, signal) => get(withQuery(target, { ...query, columns: SAMPLED }), signal),
        rates: QUEUE_RATES,
        events: { vhost, name },
      }),
      feed.show(replicasPanel),
      clients,
      consumersPanel(feed),
      !holdsDelayed({ name }) && bindingsTo(view, { vhost, destination: name, destination_type: 'queue' }),
      columns(
        panel('Details', feed.show(details)),
        flowsPanel('Incoming', feed, (queue) => queue.incoming),
      ),
      queueEvents(view, { vhost, name }),
    ],
  };
}

/**
 * Only those that can work for such a queue.
 * @param {Queue} queue
 * @param {MessagesPanel} messages
 */
function actions(queue, messages) {
  const isUp = queue.state === 'running';
  // Only its own connection may read or change an exclusive queue.
  const mayRead = isUp && !queue.exclusive;
  const mayTake = mayRead && queue.type !== 'stream';
  const isOrdinary = !holdsDelayed(queue);
  /** @type {(label: string, open: () => Promise<boolean>, look?: string) => Element} */
  const change = (label, open, look) => button(label, () => messages.after(queue, open()), look);
  const offered = [
    mayRead && button('Peek', () => peek(queue, messages.look, (...found) => messages.showPeeked(queue, ...found))),
    mayTake &&
      isOrdinary &&
      button('Unacked', () => messages.load(queue, { route: 'peek-unacked', filter: { limit: 25 } })),
    isUp && isOrdinary && change('Publish', () => publish({ vhost: queue.vhost, name: '' }, queue.name)),
    mayTake &&
      isOrdinary &&
      button('Get messages', () => getMessages(queue, (...got) => messages.showGot(queue, ...got))),
    mayTake && isOrdinary && change('Redrive', () => moveMessages(queue, 'Redrive', messages.look.filter)),
    mayTake &&
      Boolean(queue.rewind_window) &&
      change('Rewind', () => moveMessages(queue, 'Rewind', messages.look.filter)),
    !queue.exclusive && isOrdinary && change('Alter', () => alterQueue(queue)),
    mayTake && change('Delete messages', () => deleteMessages(queue, messages.look.filter), 'danger'),
    mayTake && change('Purge', () => purgeQueue(queue), 'danger'),
    !queue.exclusive && isOrdinary && button('Delete', () => deleteQueue(queue), 'danger'),
  ];
  // So that no button turns into another under the pointer.
  for (const control of offered) if (control) control.setAttribute('data-key', control.textContent ?? '');
  return offered;
}

/** @param {Queue} queue */
function figures(queue) {
  return tiles([
    { label: 'Ready', value: known(queue.messages_ready) },
    { label: 'Unacked', value: known(queue.messages_unacknowledged) },
    ...(queue.messages_delayed ? [{ label: 'Delayed', value: format.count(queue.messages_delayed) }] : []),
    ...(queue.messages_dlx ? [{ label: 'Pending dead letters', value: format.count(queue.messages_dlx) }] : []),
    ...(queue.rewind_window ? [{ label: 'Kept for a rewind', value: known(queue.messages_kept) }] : []),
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
    'Without effect':
      queue.unknown_arguments.length > 0 &&
      queue.unknown_arguments.map((key) => h('p', { class: 'doubt' }, `${key}: ${doubt(key, Object.keys(ARGUMENTS))}`)),
    'Overridden by a policy': pairs(overridden(queue)),
    Policy: policy && link(policy, 'policies', vhost, policy),
    'Operator policy': operator_policy && link(operator_policy, 'operator-policies', vhost, operator_policy),
    'Set by policies': pairs(queue.effective_policy_definition),
    'Due, and waiting for their queue': queue.messages_overdue > 0 && format.count(queue.messages_overdue),
    'Waiting for their group': queue.messages_parked > 0 && format.count(queue.messages_parked),
    'Messages dropped': queue.messages_dropped > 0 && pairs(queue.messages_dropped_by_reason),
    'Dead-lettered': queue.messages_dead_lettered > 0 && pairs(queue.messages_dead_lettered_by_reason),
    'Rewind window':
      queue.rewind_window &&
      `${format.span(queue.rewind_window)}, with ${known(queue.message_bytes_kept, format.bytes)} kept`,
    'Ids remembered': queue.deduplication_ids > 0 && format.count(queue.deduplication_ids),
    'Duplicates dropped': queue.duplicates_dropped > 0 && format.count(queue.duplicates_dropped),
  });
}
