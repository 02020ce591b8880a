// The clients of the stream protocol, on the page of their stream or of their connection.

/** @import {StreamClient, StreamPublisher, StreamReader} from '../core/types.js' */
/** @import {View} from '../core/view.js' */
/** @import {Column, Layout} from '../parts/table.js' */
import { path } from '../core/api.js';
import { sublisting } from '../parts/listing.js';
import { panel } from '../parts/panel.js';
import { countColumn, minor } from '../parts/table.js';
import { faint, figure, link, plain, queueLink, state } from '../parts/values.js';

/** @type {Column<StreamClient>} */
const CONNECTION = { title: 'Connection', cell: ({ connection_details: { name } }) => link(name, 'connections', name) };

/** @type {Column<StreamClient>} */
const STREAM = { title: 'Stream', cell: ({ queue }) => queueLink(queue.vhost, queue.name) };

/**
 * @param {Column<StreamClient>} first
 * @returns {Layout<StreamReader>}
 */
const readers = (first) => ({
  key: (reader) => [reader.connection_details.name, reader.subscription_id],
  none: 'No client reads over the stream protocol.',
  columns: [
    first,
    minor({
      title: 'Group',
      cell: ({ group }) => group && plain(group),
      when: (all) => all.some(({ group }) => group),
    }),
    { title: 'State', cell: ({ active }) => state(active ? 'running' : 'waiting') },
    minor({
      title: 'Offset',
      numeric: true,
      cell: ({ active, offset }) => (active ? plain(String(offset)) : faint('–')),
    }),
    { title: 'Lag', numeric: true, cell: ({ offset_lag }) => (offset_lag === null ? faint('–') : figure(offset_lag)) },
    minor(countColumn('Credit', 'credits')),
    minor(countColumn('Sent', 'consumed')),
  ],
});

/**
 * @param {Column<StreamClient>} first
 * @returns {Layout<StreamPublisher>}
 */
const publishers = (first) => ({
  key: (publisher) => [publisher.connection_details.name, publisher.publisher_id],
  none: 'No client publishes over the stream protocol.',
  columns: [
    first,
    minor({ title: 'Name', cell: ({ reference }) => (reference ? plain(reference) : faint('None')) }),
    countColumn('Published', 'published'),
    minor(countColumn('Confirmed', 'confirmed')),
    minor(countColumn('Refused', 'errored')),
  ],
});

/**
 * @param {View} view
 * @param {Column<StreamClient>} first
 * @param {(kind: string) => string} pathOf
 */
const panels = (view, first, pathOf) => [
  panel('Readers', sublisting(view, 'readers', { path: () => pathOf('consumers'), layout: readers(first) })),
  panel('Publishers', sublisting(view, 'publishers', { path: () => pathOf('publishers'), layout: publishers(first) })),
];

/**
 * @param {View} view
 * @param {{name: string, vhost: string}} stream
 */
export const clientsOfStream = (view, { name, vhost }) =>
  panels(view, CONNECTION, (kind) => path`stream/${kind}/${vhost}/${name}`);

/**
 * @param {View} view
 * @param {{name: string, vhost: string}} connection
 */
export const streamsOfConnection = (view, { name, vhost }) =>
  panels(view, STREAM, (kind) => path`stream/connections/${vhost}/${name}/${kind}`);
