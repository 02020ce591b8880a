// The list of channels, and the page of one.

/** @import {Channel} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
/** @import {Screen} from '../parts/panel.js' */
/** @import {Layout} from '../parts/table.js' */
import { path } from '../core/api.js';
import { count } from '../core/format.js';
import { RATES } from '../parts/charts.js';
import { listing, underVhost } from '../parts/listing.js';
import { columns, facts, panel, tiles } from '../parts/panel.js';
import { plot } from '../parts/plot.js';
import { hiddenClients } from '../parts/scope.js';
import { countColumn, minor, rateColumn, textColumn, VHOST } from '../parts/table.js';
import { flags, link, state } from '../parts/values.js';
import { consumersPanel } from './consumers.js';

/** @param {Channel} channel */
const mode = ({ confirm, transactional }) => flags({ confirm, transactional });

/** @type {Layout<Channel>} */
export const CHANNELS = {
  key: (channel) => [channel.name],
  none: 'No channel is open.',
  columns: [
    { title: 'Name', sort: 'name', cell: ({ name }) => link(name, 'channels', name) },
    minor(textColumn('User', 'user')),
    VHOST,
    minor({ title: 'Mode', cell: mode }),
    minor(countColumn('Consumers', 'consumer_count')),
    minor(countColumn('Prefetch', 'prefetch_count')),
    countColumn('Unacked', 'messages_unacknowledged'),
    rateColumn('Published', 'publish'),
    minor(rateColumn('Delivered', 'deliver_get')),
  ],
};

/**
 * @param {View} view
 * @returns {Screen}
 */
export function channelsPage(view) {
  const source = { path: underVhost('channels'), layout: CHANNELS, sort: 'name' };
  return {
    title: 'Channels',
    body: listing(view, { ...source, search: 'Search by address', perVhost: true, gaps: hiddenClients }),
  };
}

/**
 * @param {View} view
 * @param {string} name
 * @returns {Screen}
 */
export function channelPage(view, name) {
  /** @type {Feed<Channel>} */
  const feed = view.poll(path`channels/${name}`);
  return {
    title: name,
    badges: feed.show(mode),
    body: [
      feed.show(figures),
      columns(plot(view, feed, RATES), panel('Details', feed.show(details))),
      consumersPanel(feed),
    ],
  };
}

/** @param {Channel} channel */
function figures(channel) {
  return tiles([
    { label: 'Consumers', value: count(channel.consumer_count) },
    { label: 'Unacked', value: count(channel.messages_unacknowledged) },
    { label: 'Unconfirmed', value: count(channel.messages_unconfirmed) },
    { label: 'Uncommitted', value: count(channel.messages_uncommitted) },
  ]);
}

/** @param {Channel} channel */
function details({ connection_details: connection, vhost, ...channel }) {
  return facts({
    Connection: link(connection.name, 'connections', connection.name),
    User: channel.user,
    Vhost: link(vhost, 'vhosts', vhost),
    State: state(channel.state),
    Prefetch: channel.prefetch_count ? count(channel.prefetch_count) : 'No limit',
  });
}
