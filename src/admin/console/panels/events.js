// Entries of the event log.

/** @import {EventPage, LoggedEvent, Named} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
/** @import {Layout} from '../parts/table.js' */
import { href } from '../core/address.js';
import { withQuery } from '../core/api.js';
import { h } from '../core/dom.js';
import * as format from '../core/format.js';
import { linkButton } from '../parts/controls.js';
import { panel } from '../parts/panel.js';
import { gapNotice, outOfReach } from '../parts/scope.js';
import { minor, onSeveralNodes, table } from '../parts/table.js';
import { badge, exchangeLink, faint, figure, nodeLink, pairs, plain, queueLink } from '../parts/values.js';

export const EVENTS_INTERVAL = 5000;
const OF_A_QUEUE = 10;
/** The details that tell what has happened. The others describe the subject. */
const TELLING = [
  'to',
  'source_name',
  'routing_key',
  'arguments',
  'definition',
  'pattern',
  'tags',
  'configure',
  'write',
  'read',
];

/** @param {LoggedEvent} event */
export function toneOf({ kind, reason }) {
  if (/^(alarm\.set|node\.unreachable|events\.missed)|\.(purged|deleted|failure)$/.test(kind)) return 'critical';
  if (kind === 'alarm.cleared') return 'good';
  return /\.(cleared|stopped|shortened|elected)$/.test(kind) || (kind === 'node.started' && reason)
    ? 'warning'
    : 'info';
}

/** @param {LoggedEvent} event */
export function summaryOf({ kind, name, messages, user }) {
  const words = [
    kind,
    name && format.name(name),
    messages ? `(${format.plural(messages, 'message')})` : '',
    user && `by ${user}`,
  ];
  return words.filter(Boolean).join(' ');
}

/** @param {LoggedEvent} event */
function subject({ kind, vhost, name, details }) {
  if (name === null) return null;
  const type =
    details.destination_kind ?? (kind.endsWith('.deleted') && kind.split('.').length === 2 ? '' : kind.split('.')[0]);
  if (vhost === null || (type !== 'queue' && type !== 'exchange')) return plain(name);
  return (type === 'queue' ? queueLink : exchangeLink)(vhost, name);
}

/** @param {LoggedEvent} event */
function author({ user, address, protocol }) {
  if (protocol === null) return faint('The broker');
  return [
    user !== null && plain(user),
    h('p', { class: 'reason faint' }, [protocol, address].filter(Boolean).join(' from ')),
  ];
}

/** @param {LoggedEvent} event */
function remarks({ reason, details }) {
  const told = TELLING.filter(
    (name) => details[name] !== undefined && !['{}', '[]'].includes(format.field(details[name])),
  );
  return [
    reason !== null && h('span', { class: 'remark' }, reason),
    pairs(Object.fromEntries(told.map((name) => [name, details[name]]))),
  ];
}

/** @type {Layout<LoggedEvent>} */
const EVENTS = {
  key: (event) => [event.id],
  none: 'No such event is in the log.',
  columns: [
    {
      title: 'Event',
      cell: (event) => [
        badge(event.kind, toneOf(event)),
        h('p', { class: 'reason faint' }, h('time', { title: event.time }, format.moment(event.time))),
      ],
    },
    { title: 'Name', cell: subject },
    minor({
      title: 'Vhost',
      cell: ({ vhost }) => vhost !== null && plain(vhost),
      below: ({ vhost }) => vhost && `vhost ${vhost}`,
    }),
    { title: 'Messages', numeric: true, cell: ({ messages }) => messages !== null && figure(messages) },
    minor({ title: 'By', cell: author, below: ({ user }) => user && `by ${user}` }),
    minor({ title: 'Node', when: onSeveralNodes, cell: ({ node }) => nodeLink(node) }),
    minor({ title: 'Details', cell: remarks, below: ({ reason }) => reason }),
  ],
};

/**
 * Newest first, and with what is missing.
 * @param {EventPage} page
 * @param {string} advice How to see older ones.
 */
export function eventTable({ events, more, unreachable }, advice) {
  const footer =
    more && h('footer', { class: 'pager' }, `These are the newest ${format.count(events.length)}. ${advice}`);
  return [
    gapNotice(outOfReach(unreachable)),
    h('div', { class: 'events' }, table(EVENTS, events.toReversed())),
    footer,
  ];
}

/**
 * @param {View} view
 * @param {Named} queue
 */
export function queueEvents(view, { vhost, name }) {
  const query = { vhost, name, kind: 'queue,binding' };
  /** @type {Feed<EventPage>} */
  const feed = view.poll(withQuery('events', { ...query, limit: OF_A_QUEUE }), EVENTS_INTERVAL);
  const rows = feed.show((page) => {
    const events = page.events.filter(({ details }) => details.destination_kind !== 'exchange');
    return eventTable({ ...page, events }, 'There are older ones.');
  });
  return panel('Events', rows, linkButton('All events', withQuery(href('events'), query)));
}
