// The list of connections, and the page of one.

/** @import {Channel, Connection} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
/** @import {Screen} from '../parts/panel.js' */
/** @import {Layout} from '../parts/table.js' */
import { get, path, utf8 } from '../core/api.js';
import { h } from '../core/dom.js';
import * as format from '../core/format.js';
import { LargeInteger } from '../core/json.js';
import { may, session } from '../core/session.js';
import { queuesGoingWith } from '../forms/cascade.js';
import { confirmRemoval } from '../forms/removal.js';
import { sessionPanels } from '../panels/sessions.js';
import { streamsOfConnection } from '../panels/streams.js';
import { button } from '../parts/controls.js';
import { quoted } from '../parts/dialog.js';
import { textField } from '../parts/fields.js';
import { listing, sublisting, underVhost } from '../parts/listing.js';
import { columns, empty, facts, panel } from '../parts/panel.js';
import { hiddenClients } from '../parts/scope.js';
import { countColumn, minor, onSeveralNodes, textColumn, VHOST } from '../parts/table.js';
import { badge, faint, flags, link, nodeLink, pairs, plain, state } from '../parts/values.js';
import { CHANNELS } from './channels.js';

/** @param {Connection} connection */
const age = ({ connected_at }) => format.duration(Date.now() - connected_at);

/** @param {Connection} connection */
function client({ user_provided_name, client_properties: { product } }) {
  return user_provided_name ? plain(user_provided_name) : faint(format.field(product ?? '–'));
}

/** @type {Layout<Connection>} */
const CONNECTIONS = {
  key: (connection) => [connection.name],
  none: 'No client is connected.',
  columns: [
    { title: 'Name', sort: 'name', cell: ({ name }) => link(name, 'connections', name) },
    { title: 'Client', sort: 'user_provided_name', cell: client },
    minor({ ...textColumn('User', 'user'), below: ({ user }) => user }),
    VHOST,
    minor({ title: 'Node', sort: 'node', when: onSeveralNodes, cell: ({ node }) => nodeLink(node) }),
    { title: 'State', sort: 'state', cell: (connection) => state(connection.state) },
    minor({ title: 'Protocol', sort: 'protocol', cell: ({ protocol, ssl }) => [protocol, ...flags({ TLS: ssl })] }),
    minor(countColumn('Channels', 'channels')),
    minor({ title: 'Age', sort: 'connected_at', numeric: true, cell: age }),
  ],
};

/**
 * @param {View} view
 * @returns {Screen}
 */
export function connectionsPage(view) {
  const source = { path: underVhost('connections'), layout: CONNECTIONS, sort: 'name' };
  return {
    title: 'Connections',
    body: listing(view, {
      ...source,
      search: 'Search by client, user or address',
      searchIn: 'name,user_provided_name,user',
      perVhost: true,
      gaps: hiddenClients,
    }),
  };
}

/**
 * @param {View} view
 * @param {string} name
 * @returns {Screen}
 */
export function connectionPage(view, name) {
  /** @type {Feed<Connection>} */
  const feed = view.poll(path`connections/${name}`);
  const parts = h('div', { class: 'live' });
  feed.each((connection) => parts.hasChildNodes() || parts.append(...partsOf(view, connection)));
  return {
    title: name,
    badges: feed.show((connection) => [badge(connection.protocol, 'accent'), state(connection.state)]),
    actions: feed.show(
      ({ user }) =>
        (may('administrator') || user === session.user?.name) &&
        button('Close connection', () => close(name), 'danger'),
    ),
    body: [parts, columns(panel('Details', feed.show(details)), panel('Client properties', feed.show(properties)))],
  };
}

/**
 * What a connection of its protocol consists of.
 * @param {View} view
 * @param {Connection} connection
 */
function partsOf(view, connection) {
  if (connection.protocol === 'AMQP 1-0') return sessionPanels(view, connection);
  if (connection.protocol === 'stream') return streamsOfConnection(view, connection);
  const source = { path: () => path`connections/${connection.name}/channels`, layout: CHANNELS };
  return [panel('Channels', sublisting(view, 'channels', source))];
}

/** @param {Connection} connection */
function details(connection) {
  return facts({
    Client: client(connection),
    Container: connection.container_id,
    User: connection.user,
    Vhost: link(connection.vhost, 'vhosts', connection.vhost),
    Node: nodeLink(connection.node),
    'Connected for': age(connection),
    Login: connection.auth_mechanism,
    TLS: connection.ssl ? `${connection.ssl_protocol}, ${connection.ssl_cipher}` : 'No',
    Certificate: connection.peer_cert_subject,
    Heartbeat: connection.timeout ? `${connection.timeout}s` : 'Off',
    // In AMQP 1.0 it is the highest number, and the first is 0.
    ...(connection.protocol === 'AMQP 1-0'
      ? { 'Most sessions': format.count(connection.channel_max + 1) }
      : { 'Most channels': format.count(connection.channel_max) }),
    'Largest frame': format.bytes(connection.frame_max),
  });
}

/** @param {Connection} connection */
function properties({ client_properties }) {
  const rows = Object.entries(client_properties).map(([name, value]) => [
    name,
    value instanceof Object && !(value instanceof LargeInteger) ? pairs({ ...value }) : format.field(value),
  ]);
  return rows.length ? facts(Object.fromEntries(rows)) : empty('The client sent none.');
}

/** @param {string} name */
function close(name) {
  const reason = textField('Reason', { value: 'Closed from the console', hint: 'The client is told this.' });
  const target = path`connections/${name}`;
  return confirmRemoval({
    action: 'Close connection',
    target,
    headers: () => ({ 'X-Reason': utf8(reason.value()) }),
    done: 'Connection closed.',
    section: 'connections',
    fields: [reason],
    async assess(signal) {
      /** @type {[Connection, Channel[]]} */
      const [connection, channels] = await Promise.all([
        get(target, signal),
        get(`${target}/channels?columns=messages_unacknowledged`, signal),
      ]);
      const held = channels.reduce((sum, channel) => sum + channel.messages_unacknowledged, 0);
      const { size, text } = await queuesGoingWith([connection], signal);
      const start = h(
        'p',
        {},
        quoted(name),
        ` will be closed, and ${format.plural(held, 'unacked message')} requeued.`,
      );
      return { size, text: [start, text] };
    },
  });
}
