// The first screen: what needs attention, then how much is flowing.

/** @import {BrokerNode, Concern, Overview} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
/** @import {Screen} from '../parts/panel.js' */
import { href } from '../core/address.js';
import { withQuery } from '../core/api.js';
import { h } from '../core/dom.js';
import * as format from '../core/format.js';
import { may } from '../core/session.js';
import { depthChart, RATES } from '../parts/charts.js';
import { button } from '../parts/controls.js';
import { icon } from '../parts/icons.js';
import { columns, panel, tiles } from '../parts/panel.js';
import { plot } from '../parts/plot.js';
import { table } from '../parts/table.js';
import { badge, exchangeLink, faint, nodeLink, queueLink, rateOf } from '../parts/values.js';
import { NODES } from './nodes.js';

const FIRST_CONCERNS = 4;

/**
 * @param {View} view
 * @returns {Screen}
 */
export function overviewPage(view) {
  /** @type {Feed<Overview>} */
  const overview = view.poll('overview');
  const depths = depthChart((/** @type {Overview} */ all) => all.queue_totals);
  return {
    title: 'Overview',
    badges: overview.show((all) => [badge(`cluster ${all.cluster_name}`), badge(`version ${all.product_version}`)]),
    body: [
      attention(view.poll('attention')),
      overview.show(totals),
      columns(plot(view, overview, RATES), plot(view, overview, depths)),
      may('monitoring') && nodes(view.poll('nodes')),
    ],
  };
}

/** @param {Overview} overview */
function totals(overview) {
  const { connections, channels, consumers, queues, exchanges } = overview.object_totals;
  const { messages, stale } = overview.queue_totals;
  const byDepth = withQuery(href('queues'), { sort: '-messages_ready' });
  return tiles([
    { label: 'Published', value: format.rate(rateOf(overview, 'publish')) },
    { label: 'Delivered', value: format.rate(rateOf(overview, 'deliver_get')) },
    { label: stale ? 'Queued (stale)' : 'Queued', value: format.count(messages), href: byDepth },
    ...Object.entries({
      Queues: queues,
      Exchanges: exchanges,
      Connections: connections,
      Channels: channels,
      Consumers: consumers,
    }).map(([label, total]) => ({ label, value: format.count(total), href: href(label.toLowerCase()) })),
  ]);
}

/** @param {Feed<BrokerNode[]>} feed */
function nodes(feed) {
  return panel(
    'Nodes',
    feed.show((rows) => table(NODES, rows)),
  );
}

/**
 * The first few, without those that only follow from others.
 * @param {Concern[]} concerns
 */
const folded = (concerns) => concerns.filter(({ cause }) => !cause).slice(0, FIRST_CONCERNS);

/** @param {Feed<Concern[]>} feed */
function attention(feed) {
  let expanded = false;
  function expand() {
    expanded = !expanded;
    feed.refresh();
  }
  const list = feed.show((concerns) => {
    if (!concerns.length) {
      const text = 'No alarms, growing queues, waiting messages without a consumer or unroutable messages.';
      return h('p', { class: 'concern good' }, icon('good'), text);
    }
    return h('ul', {}, (expanded ? concerns : folded(concerns)).map(concern));
  });
  const more = feed.show(
    (all) =>
      all.length > folded(all).length && button(expanded ? 'Show fewer' : `Show all ${all.length}`, expand, 'small'),
  );
  return panel('Needs attention', list, more);
}

/** @param {Concern} concern */
function concern({ kind, severity, cause, node, vhost, queue, exchange, summary, remedy }) {
  const subject =
    vhost !== null && (queue !== null ? queueLink(vhost, queue) : exchange !== null && exchangeLink(vhost, exchange));
  const tone = severity === 'notice' ? 'info' : severity;
  const key = JSON.stringify([kind, node, vhost, queue, exchange]);
  return h(
    'li',
    { class: `concern ${tone}${cause ? ' effect' : ''}`, 'data-key': key },
    icon(tone),
    h('p', {}, h('strong', {}, subject, ' ', summary), ' ', !cause && faint(remedy)),
    node && nodeLink(node),
    vhost !== null && faint(`vhost ${vhost}`),
    badge(kind.replaceAll('_', ' '), tone),
  );
}
