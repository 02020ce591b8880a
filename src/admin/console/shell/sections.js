// Every page of the console. The router, the sidebar, the palette and the keys all read this one table.

/** @import {Role} from '../core/session.js' */
/** @import {View} from '../core/view.js' */
/** @import {IconName} from '../parts/icons.js' */
/** @import {Screen} from '../parts/panel.js' */
import { may } from '../core/session.js';
import { OPERATOR_POLICY, POLICY } from '../forms/policy.js';
import { backupPage } from '../pages/backup.js';
import { channelPage, channelsPage } from '../pages/channels.js';
import { connectionPage, connectionsPage } from '../pages/connections.js';
import { consumerPage, consumersPage } from '../pages/consumers.js';
import { definitionsPage } from '../pages/definitions.js';
import { eventsPage } from '../pages/events.js';
import { exchangePage, exchangesPage } from '../pages/exchanges.js';
import { linksPage } from '../pages/links.js';
import { mapPage } from '../pages/map.js';
import { nodePage, nodesPage } from '../pages/nodes.js';
import { overviewPage } from '../pages/overview.js';
import { policyPages } from '../pages/policies.js';
import { queuePage, queuesPage } from '../pages/queues.js';
import { tracePage } from '../pages/trace.js';
import { userPage, usersPage } from '../pages/users.js';
import { vhostPage, vhostsPage } from '../pages/vhosts.js';

/** @typedef {(view: View, ...names: string[]) => Screen} Page */

/**
 * @typedef {object} Section
 * @property {string} path The first segment of the address.
 * @property {string} title
 * @property {IconName} icon
 * @property {string} key Goes there, after `g`.
 * @property {Record<number, Page>} pages By how many names follow in the address.
 * @property {Role} [role]
 */

/** @type {Record<string, Section[]>} */
export const GROUPS = {
  Watch: [
    { path: '', title: 'Overview', icon: 'overview', key: 'o', pages: { 0: overviewPage } },
    { path: 'map', title: 'Map', icon: 'map', key: 'm', pages: { 0: mapPage } },
    { path: 'trace', title: 'Trace', icon: 'trace', key: 't', pages: { 0: tracePage } },
    { path: 'events', title: 'Events', icon: 'event', key: 'a', pages: { 0: eventsPage } },
  ],
  Messaging: [
    { path: 'queues', title: 'Queues', icon: 'queue', key: 'q', pages: { 0: queuesPage, 2: queuePage } },
    { path: 'exchanges', title: 'Exchanges', icon: 'exchange', key: 'e', pages: { 0: exchangesPage, 2: exchangePage } },
  ],
  Clients: [
    {
      path: 'connections',
      title: 'Connections',
      icon: 'connection',
      key: 'c',
      pages: { 0: connectionsPage, 1: connectionPage },
    },
    { path: 'channels', title: 'Channels', icon: 'channel', key: 'h', pages: { 0: channelsPage, 1: channelPage } },
    { path: 'consumers', title: 'Consumers', icon: 'consumer', key: 's', pages: { 0: consumersPage, 2: consumerPage } },
    { path: 'links', title: 'Links', icon: 'link', key: 'l', pages: { 0: linksPage }, role: 'monitoring' },
  ],
  Manage: [
    { path: 'nodes', title: 'Nodes', icon: 'node', key: 'n', pages: { 0: nodesPage, 1: nodePage }, role: 'monitoring' },
    { path: 'vhosts', title: 'Vhosts', icon: 'vhost', key: 'v', pages: { 0: vhostsPage, 1: vhostPage } },
    {
      path: 'users',
      title: 'Users',
      icon: 'user',
      key: 'u',
      pages: { 0: usersPage, 1: userPage },
      role: 'administrator',
    },
    {
      path: 'policies',
      title: 'Policies',
      icon: 'policy',
      key: 'p',
      pages: policyPages(POLICY, 'Policies', 'policymaker'),
    },
    {
      path: 'operator-policies',
      title: 'Operator policies',
      icon: 'shield',
      key: 'r',
      pages: policyPages(OPERATOR_POLICY, 'Operator policies', 'administrator'),
    },
    {
      path: 'definitions',
      title: 'Definitions',
      icon: 'file',
      key: 'd',
      pages: { 0: definitionsPage },
      role: 'administrator',
    },
    { path: 'backup', title: 'Backup', icon: 'archive', key: 'b', pages: { 0: backupPage }, role: 'administrator' },
  ],
};

export const SECTIONS = Object.values(GROUPS).flat();

/** @param {Section} section */
export const isOpen = ({ role }) => may(role ?? 'management');
