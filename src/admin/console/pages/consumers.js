// The list of consumers, the page of one, and the panel that queues and channels show.

/** @import {Channel, Consumer} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
/** @import {Screen} from '../parts/panel.js' */
/** @import {Chart} from '../parts/plot.js' */
/** @import {Layout} from '../parts/table.js' */
import { ApiError, get, path } from '../core/api.js';
import { count } from '../core/format.js';
import { rateSeries } from '../parts/charts.js';
import { inVhost, listing } from '../parts/listing.js';
import { columns, facts, panel } from '../parts/panel.js';
import { plot } from '../parts/plot.js';
import { hiddenClients } from '../parts/scope.js';
import { countColumn, firstRows, minor, rateColumn } from '../parts/table.js';
import { flags, link, pairs, plain, queueLink, state } from '../parts/values.js';

/** @param {Consumer} consumer */
const activity = ({ active }) => state(active ? 'active' : 'waiting');

/** @param {Consumer} consumer */
const mode = ({ ack_required, exclusive }) =>
  flags({ 'manual ack': ack_required, 'auto ack': !ack_required, exclusive });

/** @param {Consumer} consumer */
const channelLink = ({ channel_details: channel }) => channel.name && link(channel.name, 'channels', channel.name);

/** @type {Layout<Consumer>} */
const CONSUMERS = {
  key: (consumer) => [consumer.channel_details.name, consumer.consumer_tag],
  none: 'No consumers.',
  columns: [
    {
      title: 'Tag',
      sort: 'consumer_tag',
      cell: ({ consumer_tag: tag, channel_details: channel }) =>
        channel.name ? link(tag, 'consumers', channel.name, tag) : plain(tag),
    },
    { title: 'Queue', sort: 'queue.name', cell: ({ queue }) => queueLink(queue.vhost, queue.name) },
    minor({ title: 'Channel', sort: 'channel_details.name', cell: channelLink }),
    minor({
      title: 'Vhost',
      sort: 'queue.vhost',
      cell: ({ queue }) => plain(queue.vhost),
      below: ({ queue }) => `vhost ${queue.vhost}`,
    }),
    minor({ title: 'State', sort: 'active', cell: activity }),
    minor({ title: 'Mode', cell: mode }),
    minor(countColumn('Prefetch', 'prefetch_count')),
    countColumn('Unacked', 'messages_unacknowledged'),
    minor(rateColumn('Delivered', 'deliver_get')),
  ],
};

/** @type {Chart<Consumer>} */
const RATES = { title: 'Message rates', unit: 'rate', series: [rateSeries('Delivered', 'teal', 'deliver_get')] };

/**
 * @template {{consumer_details?: Consumer[]}} T
 * @param {Feed<T>} feed
 */
export function consumersPanel(feed) {
  return panel(
    'Consumers',
    feed.show((owner) => firstRows(CONSUMERS, owner.consumer_details ?? [], 25)),
  );
}

/**
 * @param {View} view
 * @returns {Screen}
 */
export function consumersPage(view) {
  const source = { path: inVhost('consumers'), layout: CONSUMERS, sort: 'queue.name' };
  return {
    title: 'Consumers',
    body: listing(view, { ...source, search: 'Search by tag', perVhost: true, gaps: hiddenClients }),
  };
}

/**
 * @param {View} view
 * @param {string} channel
 * @param {string} tag
 * @returns {Screen}
 */
export function consumerPage(view, channel, tag) {
  const feed = view.poll(async (signal) => {
    /** @type {Channel} */
    const { consumer_details } = await get(path`channels/${channel}`, signal);
    const consumer = consumer_details?.find(({ consumer_tag }) => consumer_tag === tag);
    if (!consumer) throw new ApiError(404, `no consumer '${tag}' on channel '${channel}'`);
    return consumer;
  });
  return {
    title: tag,
    badges: feed.show(mode),
    body: columns(plot(view, feed, RATES), panel('Details', feed.show(details))),
  };
}

/** @param {Consumer} consumer */
function details(consumer) {
  const { queue, channel_details: channel } = consumer;
  return facts({
    Queue: queueLink(queue.vhost, queue.name),
    Vhost: link(queue.vhost, 'vhosts', queue.vhost),
    Channel: channelLink(consumer),
    Connection: channel.connection_name && link(channel.connection_name, 'connections', channel.connection_name),
    User: channel.user,
    State: activity(consumer),
    Prefetch: consumer.prefetch_count ? count(consumer.prefetch_count) : 'No limit',
    Unacked: count(consumer.messages_unacknowledged),
    Arguments: pairs(consumer.arguments),
  });
}
