// The sessions of an AMQP 1.0 connection, and their links.

/** @import {IncomingLink, OutgoingLink, Session} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
/** @import {Column, Layout} from '../parts/table.js' */
import { path } from '../core/api.js';
import { panel } from '../parts/panel.js';
import { countColumn, firstRows, minor, textColumn } from '../parts/table.js';
import { faint, flags, link, pairs, plain, queueLink } from '../parts/values.js';

const MOST_ROWS = 100;

/** @typedef {{channel_number: number}} InSession */

/** @type {Column<InSession>} */
const SESSION = { title: 'Session', cell: ({ channel_number }) => String(channel_number) };

/** @param {InSession & {handle: number}} link */
const key = ({ channel_number, handle }) => [channel_number, handle];

/**
 * @param {string} connection
 * @returns {Layout<Session>}
 */
const sessionsOf = (connection) => ({
  key: (session) => [session.channel_number],
  none: 'No session is open.',
  columns: [
    {
      title: 'Session',
      cell: ({ channel_number: number }) => link(String(number), 'channels', `${connection} (${number})`),
    },
    countColumn('Unsettled', 'outgoing_unsettled_deliveries'),
    minor(countColumn("Broker's window", 'incoming_window')),
    minor(countColumn("Client's window", 'remote_incoming_window')),
  ],
});

/** @type {Layout<IncomingLink & InSession>} */
const SENDERS = {
  key,
  none: 'The client sends on no link.',
  columns: [
    textColumn('Name', 'link_name'),
    minor(SESSION),
    {
      title: 'Target',
      cell: ({ target_address }) => (target_address ? plain(target_address) : faint('Each message’s')),
    },
    minor(textColumn('Mode', 'snd_settle_mode')),
    countColumn('Credit', 'credit'),
    minor(countColumn('Unconfirmed', 'unconfirmed_messages')),
  ],
};

/**
 * @param {string} vhost
 * @returns {Layout<OutgoingLink & InSession>}
 */
const receiversIn = (vhost) => ({
  key,
  none: 'The client receives on no link.',
  columns: [
    textColumn('Name', 'link_name'),
    minor(SESSION),
    {
      title: 'Source',
      cell: (link) => (link.queue_name ? queueLink(vhost, link.queue_name) : plain(link.source_address)),
    },
    minor({ title: 'Mode', cell: ({ send_settled }) => flags({ settled: send_settled, unsettled: !send_settled }) }),
    minor({
      title: 'Filters',
      when: (links) => links.some(({ filter }) => filter.length),
      cell: ({ filter }) => pairs(Object.fromEntries(filter.map(({ name, value }) => [name, value]))),
    }),
    countColumn('Credit', 'credit'),
  ],
});

/**
 * @param {View} view
 * @param {{name: string, vhost: string}} connection
 */
export function sessionPanels(view, { name, vhost }) {
  /** @type {Feed<Session[]>} */
  const feed = view.poll(path`connections/${name}/sessions`);
  /**
   * @template Link
   * @param {Layout<Link & InSession>} layout
   * @param {(session: Session) => Link[]} linksOf
   */
  const links = (layout, linksOf) =>
    feed.show((sessions) => {
      const rows = sessions.flatMap((one) =>
        linksOf(one).map((link) => ({ ...link, channel_number: one.channel_number })),
      );
      return firstRows(layout, rows, MOST_ROWS);
    });
  return [
    panel(
      'Sessions',
      feed.show((sessions) => firstRows(sessionsOf(name), sessions, MOST_ROWS)),
    ),
    panel(
      'Sending links',
      links(SENDERS, (session) => session.incoming_links),
    ),
    panel(
      'Receiving links',
      links(receiversIn(vhost), (session) => session.outgoing_links),
    ),
  ];
}
