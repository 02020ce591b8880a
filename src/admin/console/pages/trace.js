// Follows the messages of a vhost as they move.

/** @import {View} from '../core/view.js' */
/** @import {Row} from '../panels/recording.js' */
/** @import {Screen} from '../parts/panel.js' */
/** @import {Layout} from '../parts/table.js' */
import { parameter } from '../core/address.js';
import { h, patch } from '../core/dom.js';
import * as format from '../core/format.js';
import { session } from '../core/session.js';
import { isPaused, updates } from '../core/view.js';
import { Recording } from '../panels/recording.js';
import { button } from '../parts/controls.js';
import { choice, searchBox, toolbar, vhostFilter } from '../parts/filters.js';
import { gapNotice, hiddenVhosts, outOfReach, pollScope } from '../parts/scope.js';
import { table } from '../parts/table.js';
import { badge, code, exchangeLink, faint, queueLink, state } from '../parts/values.js';

const REDRAW_TIME = 400;
const SHOWN_QUEUES = 2;

/** @type {Record<string, string>} */
const TONES = {
  published: 'accent',
  unroutable: 'critical',
  delivered: 'info',
  acked: 'good',
  rejected: 'critical',
  requeued: 'warning',
  expired: 'warning',
  dropped: 'warning',
  dead_lettered: 'critical',
};

/** @param {string} event */
const nameOf = (event) => event.replace('_', '-');

/** @param {Row} row */
function queuesOf({ vhost, queues, more_queues }) {
  const others = queues.length + more_queues - SHOWN_QUEUES;
  const more = others > 0 && faint(`+${format.count(others)}`);
  return [...queues.slice(0, SHOWN_QUEUES).map((queue) => queueLink(vhost, queue)), more];
}

/** @type {Layout<Row>} */
const EVENTS = {
  key: (row) => [row.id],
  none: 'No events yet.',
  columns: [
    { title: 'Time', cell: (row) => faint(format.clock(row.time, 3)) },
    {
      title: 'Event',
      cell: (row) => [badge(nameOf(row.event), TONES[row.event]), row.count > 1 && faint(`×${row.count}`)],
    },
    { title: 'Exchange', cell: (row) => row.exchange !== null && exchangeLink(row.vhost, row.exchange) },
    { title: 'Routing key', cell: (row) => row.routing_key !== null && code(row.routing_key) },
    { title: 'Queues', cell: queuesOf },
    { title: 'Size', numeric: true, minor: true, cell: (row) => row.size !== null && format.bytes(row.size) },
    {
      title: 'Detail',
      cell: ({ reason, message_id: id, consumer, node, body }) => [
        reason && badge(reason),
        id !== undefined && faint(`id ${id}`),
        consumer !== null && faint(`to ${consumer}`),
        node !== undefined && faint(`on ${node}`),
        body && h('code', { title: body }, body),
      ],
    },
  ],
};

/** What Back comes back to. */
const last = { recording: new Recording(), subject: '', wasRunning: false };

/** Whose trace it is, and of what. */
const subject = () =>
  JSON.stringify([session.user?.name, ['vhost', 'exchange', 'queue', 'routing_key', 'event'].map(parameter)]);

/**
 * @param {View} view
 * @returns {Screen}
 */
export function tracePage(view) {
  const [status, controls, failure] = [0, 1, 2].map(() => h('div', { class: 'live' }));
  const log = h('section', { class: 'panel trace', 'aria-label': 'Events' });
  let timer = 0;
  const { recording } = last;
  recording.onChange = () => (timer ||= setTimeout(draw, REDRAW_TIME));
  /** @type {Row[]} */
  let shown = [];

  function draw() {
    clearTimeout(timer);
    timer = 0;
    const { rows, seen, lost, unreachable, resumedAt } = recording;
    const stopped = recording.state === 'stopped';
    const condition =
      recording.state !== 'watching'
        ? recording.state
        : isPaused()
          ? 'paused'
          : unreachable.length
            ? 'partial'
            : 'watching';
    if (!isPaused() || !rows.length) shown = rows;
    patch(
      status,
      state(condition),
      badge(format.plural(seen, 'event')),
      lost > 0 && badge(`${format.count(lost)} lost`, 'warning'),
    );
    patch(
      controls,
      button('Clear', () => act(() => recording.clear())),
      button(stopped ? 'Start' : 'Stop', () => act(() => (stopped ? recording.start() : recording.stop())), 'primary'),
    );
    patch(
      failure,
      recording.failure && h('p', { class: 'notice critical', role: 'alert' }, recording.failure),
      gapNotice(outOfReach(unreachable)),
    );
    const gap =
      resumedAt !== null && `The trace began again at ${format.clock(resumedAt)}, and missed what came just before.`;
    patch(log, table(EVENTS, shown), gap && h('footer', { class: 'pager' }, gap));
  }

  /** @param {() => unknown} action */
  function act(action) {
    action();
    draw();
  }

  function restart() {
    last.subject = subject();
    recording.clear();
    act(() => recording.start());
  }

  const kinds = Object.keys(TONES).map((event) => /** @type {[string, string]} */ ([event, nameOf(event)]));
  const filters = toolbar(
    searchBox('exchange', 'Exchange', restart),
    searchBox('queue', 'Queue', restart),
    searchBox('routing_key', 'Routing key, with * and #', restart),
    choice('event', 'Event', [['', 'All events'], ...kinds], restart),
    vhostFilter(view, restart),
  );
  view.signal.addEventListener('abort', () => {
    last.wasRunning = recording.state !== 'stopped';
    recording.stop();
  });
  updates.addEventListener('change', draw, { signal: view.signal });
  shown = recording.rows;
  if (last.subject === subject()) act(() => (last.wasRunning || !recording.rows.length) && recording.start());
  else restart();
  const gaps = pollScope(view).show((vhosts) => !vhosts.length && gapNotice(hiddenVhosts(vhosts)));
  return { title: 'Trace', badges: status, actions: controls, body: [filters, gaps, failure, log] };
}
