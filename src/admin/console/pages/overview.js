// The first screen: what needs attention, then how much is flowing.

/** @import {BrokerNode, Overview} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
/** @import {Screen} from '../parts/panel.js' */
import { href } from '../core/address.js';
import { get, withQuery } from '../core/api.js';
import * as format from '../core/format.js';
import { may } from '../core/session.js';
import { attentionPanel } from '../panels/attention.js';
import { historyPlots } from '../panels/history.js';
import { RATES } from '../parts/charts.js';
import { panel, tiles } from '../parts/panel.js';
import { table } from '../parts/table.js';
import { badge, rateOf } from '../parts/values.js';
import { NODES } from './nodes.js';

/**
 * @param {View} view
 * @returns {Screen}
 */
export function overviewPage(view) {
  /** @type {Feed<Overview>} */
  const overview = view.poll('overview');
  return {
    title: 'Overview',
    badges: overview.show((all) => [badge(`cluster ${all.cluster_name}`), badge(`version ${all.product_version}`)]),
    body: [
      attentionPanel(view),
      overview.show(totals),
      historyPlots(view, overview, {
        load: (query, signal) => get(withQuery('overview', query), signal),
        rates: RATES,
        events: {},
      }),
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
    { label: 'Published', value: format.rate(rateOf(overview, 'publish') ?? 0) },
    { label: 'Delivered', value: format.rate(rateOf(overview, 'deliver_get') ?? 0) },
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
