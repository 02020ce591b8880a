// The list of vhosts, and the page of one.

/** @import {Vhost} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
/** @import {Screen} from '../parts/panel.js' */
/** @import {Layout} from '../parts/table.js' */
import { href } from '../core/address.js';
import { findIn, withQuery } from '../core/api.js';
import { may } from '../core/session.js';
import { deleteVhost, editVhost } from '../forms/vhost.js';
import { historyPlots } from '../panels/history.js';
import { limitsPanel } from '../panels/limits.js';
import { permissionPanels } from '../panels/permissions.js';
import { RATES } from '../parts/charts.js';
import { addButton, button, linkButton } from '../parts/controls.js';
import { listing } from '../parts/listing.js';
import { columns, facts, panel } from '../parts/panel.js';
import { countColumn, minor, rateColumn, textColumn } from '../parts/table.js';
import { badge, link } from '../parts/values.js';

/** @param {Vhost} vhost */
const badges = ({ tags, tracing, stale, accessible, protected_from_deletion }) => [
  ...tags.map((tag) => badge(tag)),
  protected_from_deletion && badge('protected'),
  !accessible && badge('no permissions', 'warning'),
  tracing && badge('firehose', 'warning'),
  stale && badge('stale figures', 'warning'),
];

/** @type {Layout<Vhost>} */
const VHOSTS = {
  key: (vhost) => [vhost.name],
  none: 'You have permissions in no vhost.',
  columns: [
    { title: 'Name', sort: 'name', cell: ({ name }) => link(name, 'vhosts', name) },
    minor(textColumn('Description', 'description')),
    minor({ title: 'Tags', cell: badges, below: ({ stale }) => (stale ? 'stale figures' : null) }),
    countColumn('Ready', 'messages_ready'),
    countColumn('Unacked', 'messages_unacknowledged'),
    rateColumn('Published', 'publish'),
    rateColumn('Delivered', 'deliver_get'),
  ],
};

/**
 * @param {View} view
 * @returns {Screen}
 */
export function vhostsPage(view) {
  return {
    title: 'Vhosts',
    actions: may('administrator') && addButton('New vhost', () => editVhost()),
    body: listing(view, { path: () => 'vhosts', layout: VHOSTS, sort: 'name', search: 'Search vhosts' }),
  };
}

/**
 * @param {View} view
 * @param {string} name
 * @returns {Screen}
 */
export function vhostPage(view, name) {
  /** @type {Feed<Vhost>} */
  const feed = view.poll((signal) => findIn('vhosts', name, signal));
  const manage = feed.show((vhost) => [
    button('Edit', () => editVhost(vhost)),
    !vhost.protected_from_deletion && button('Delete', () => deleteVhost(name), 'danger'),
  ]);
  return {
    title: name,
    badges: feed.show(badges),
    actions: [
      linkButton('Queues', withQuery(href('queues'), { vhost: name })),
      linkButton('Map', withQuery(href('map'), { vhost: name })),
      may('administrator') && manage,
    ],
    body: [
      historyPlots(view, feed, {
        load: (query, signal) => findIn('vhosts', name, signal, query).then((vhost) => /** @type {Vhost} */ (vhost)),
        rates: RATES,
        events: { vhost: name },
      }),
      columns(panel('Details', feed.show(details)), limitsPanel(view, 'vhost', name)),
      may('administrator') && permissionPanels(view, 'vhost', name),
    ],
  };
}

/** @param {Vhost} vhost */
function details({ description, default_queue_type, tracing }) {
  return facts({
    Description: description,
    'Default queue type': default_queue_type,
    Firehose: tracing ? 'On' : 'Off',
  });
}
