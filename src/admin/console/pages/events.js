// The event log.

/** @import {EventPage} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
/** @import {Screen} from '../parts/panel.js' */
import { parameter } from '../core/address.js';
import { get, withQuery } from '../core/api.js';
import { h } from '../core/dom.js';
import { eventTable, EVENTS_INTERVAL } from '../panels/events.js';
import { choice, searchBox, toolbar, vhostFilter } from '../parts/filters.js';
import { gapNotice, hiddenVhosts, pollScope } from '../parts/scope.js';

const FILTERS = ['name', 'user', 'kind', 'since', 'until', 'vhost'];

/** @type {[string, string][]} */
const KINDS = [
  ['', 'All kinds'],
  ['queue.deleted,queue.purged,queue.messages,exchange.deleted,vhost.deleted', 'Deletions and purges'],
  ['queue.redriven,queue.rewound,queue.rewind', 'Redrives and rewinds'],
  ['queue,binding', 'Queues and bindings'],
  ['exchange', 'Exchanges'],
  ['policy,operator,parameter', 'Policies and parameters'],
  ['connection', 'Closed connections'],
  ['user.authentication', 'Refused logins'],
  ['user,permission,topic,vhost', 'Users and vhosts'],
  ['alarm,node,leader,events,backup,plugin', 'Nodes and alarms'],
];

/** @type {[string, string][]} */
const LIMITS = [
  ['', 'Newest 100'],
  ['500', 'Newest 500'],
  ['2000', 'Newest 2,000'],
];

/**
 * @param {View} view
 * @returns {Screen}
 */
export function eventsPage(view) {
  const query = () => Object.fromEntries(FILTERS.map((name) => [name, parameter(name)]));
  /** @type {Feed<EventPage>} */
  const feed = view.poll(
    (signal) => get(withQuery('events', { ...query(), limit: parameter('limit') || 100 }), signal),
    EVENTS_INTERVAL,
  );
  const refresh = () => feed.refresh();
  const filters = toolbar(
    searchBox('name', 'Whole name', refresh),
    searchBox('user', 'User', refresh),
    searchBox('since', 'Since, such as 2h', refresh),
    searchBox('until', 'Until, such as 30m', refresh),
    choice('kind', 'Kind', KINDS, refresh),
    choice('limit', 'Most events', LIMITS, refresh),
    vhostFilter(view, refresh, 'All vhosts'),
  );
  const rows = feed.show((page) => eventTable(page, 'For older ones, show more or fill in Until.'));
  const gaps = pollScope(view).show((vhosts) => gapNotice(hiddenVhosts(vhosts)));
  return { title: 'Events', body: [filters, gaps, h('section', { class: 'panel', 'aria-label': 'Events' }, rows)] };
}
