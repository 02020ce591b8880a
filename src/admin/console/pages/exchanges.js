// The list of exchanges, and the page of one.

/** @import {Exchange} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
/** @import {Screen} from '../parts/panel.js' */
/** @import {Chart} from '../parts/plot.js' */
/** @import {Layout} from '../parts/table.js' */
import { href } from '../core/address.js';
import { path, withQuery } from '../core/api.js';
import { h } from '../core/dom.js';
import { declareExchange, deleteExchange } from '../forms/exchange.js';
import { publish } from '../forms/publish.js';
import { messageCount } from '../forms/cascade.js';
import { routeExplainer } from '../forms/route.js';
import { bindingsFrom, bindingsTo } from '../panels/bindings.js';
import { flowsPanel } from '../panels/flows.js';
import { routePanel } from '../panels/route.js';
import { rateSeries } from '../parts/charts.js';
import { addButton, button, linkButton } from '../parts/controls.js';
import { inVhost, listing } from '../parts/listing.js';
import { columns, empty, facts, panel } from '../parts/panel.js';
import { plot } from '../parts/plot.js';
import { hiddenVhosts } from '../parts/scope.js';
import { minor, rateColumn, textColumn, VHOST } from '../parts/table.js';
import {
  badge,
  exchangeLink,
  exchangeSegment,
  exchangeTitle,
  flags,
  link,
  pairs,
  vhostBadge,
} from '../parts/values.js';

/** @param {Exchange} exchange */
function features(exchange) {
  return flags({ durable: exchange.durable, 'auto-delete': exchange.auto_delete, internal: exchange.internal });
}

/** @type {Layout<Exchange>} */
const EXCHANGES = {
  key: (exchange) => [exchange.vhost, exchange.name],
  none: 'No exchanges.',
  columns: [
    { title: 'Name', sort: 'name', cell: (exchange) => exchangeLink(exchange.vhost, exchange.name) },
    VHOST,
    textColumn('Type', 'type'),
    minor({ title: 'Features', cell: (each) => [...features(each), each.policy && badge(each.policy, 'accent')] }),
    rateColumn('In', 'publish_in'),
    rateColumn('Out', 'publish_out'),
  ],
};

/** @type {Chart<Exchange>} */
const RATES = {
  title: 'Message rates',
  unit: 'rate',
  series: [rateSeries('In', 'indigo', 'publish_in'), rateSeries('Out', 'teal', 'publish_out')],
};

/**
 * @param {View} view
 * @returns {Screen}
 */
export function exchangesPage(view) {
  const source = { path: inVhost('exchanges'), layout: EXCHANGES, sort: 'name' };
  return {
    title: 'Exchanges',
    actions: addButton('Declare exchange', declareExchange),
    body: listing(view, { ...source, search: 'Search exchanges', perVhost: true, gaps: hiddenVhosts }),
  };
}

/**
 * @param {View} view
 * @param {string} vhost
 * @param {string} segment
 * @returns {Screen}
 */
export function exchangePage(view, vhost, segment) {
  const name = segment === exchangeSegment('') ? '' : segment;
  /** @type {Feed<Exchange>} */
  const feed = view.poll(path`exchanges/${vhost}/${segment}`);
  const bindings = name
    ? [bindingsFrom(view, vhost, name), bindingsTo(view, { vhost, destination: name, destination_type: 'exchange' })]
    : [panel('Bindings out', empty('The default exchange routes to the queue that the routing key names.'))];
  const route = h('div', { class: 'live' });
  const explain = routeExplainer({ vhost, name }, (key, explanation) => {
    route.replaceChildren(routePanel(vhost, key, explanation, () => route.replaceChildren()));
  });
  return {
    title: exchangeTitle(name),
    badges: feed.show((exchange) => [vhostBadge(vhost), badge(exchange.type, 'accent'), ...features(exchange)]),
    actions: [
      linkButton('Map', withQuery(href('map'), { vhost, q: name })),
      linkButton('Trace', withQuery(href('trace'), { vhost, exchange: segment })),
      button('Explain route', explain),
      feed.show(({ internal }) => !internal && button('Publish', () => publish({ vhost, name }))),
      name && !name.startsWith('amq.') && button('Delete', () => deleteExchange({ vhost, name }), 'danger'),
    ],
    body: [
      route,
      columns(
        plot(view, feed, RATES),
        flowsPanel('Outgoing', feed, (exchange) => exchange.outgoing),
      ),
      ...bindings,
      panel('Details', feed.show(details)),
    ],
  };
}

/** @param {Exchange} exchange */
function details({ vhost, policy, delay_queue, ...exchange }) {
  return facts({
    Vhost: link(vhost, 'vhosts', vhost),
    Type: exchange.type,
    Arguments: pairs(exchange.arguments),
    Delayed: delay_queue && link(messageCount(exchange.messages_delayed, exchange.stale), 'queues', vhost, delay_queue),
    Policy: policy && link(policy, 'policies', vhost, policy),
  });
}
