// Nodes and their resources.

/** @import {Content} from '../core/dom.js' */
/** @import {BrokerNode, Overview} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
/** @import {Screen} from '../parts/panel.js' */
/** @import {Chart} from '../parts/plot.js' */
/** @import {Layout} from '../parts/table.js' */
import { path } from '../core/api.js';
import { bytes, count, duration } from '../core/format.js';
import { lag } from '../panels/replicas.js';
import { listing } from '../parts/listing.js';
import { columns, facts, gauge, panel } from '../parts/panel.js';
import { plot } from '../parts/plot.js';
import { countColumn, table, textColumn } from '../parts/table.js';
import { code, faint, flags, link, nodeLink, state } from '../parts/values.js';

/** @param {BrokerNode} node */
function health(node) {
  if (!node.running) return state('down');
  if (node.mem_alarm || node.disk_free_alarm) return state('alarm');
  return state(node.partitions.length ? 'partitioned' : node.being_drained ? 'drained' : 'running');
}

/**
 * For what only the node itself can say.
 * @param {(node: BrokerNode) => Content} draw
 * @returns {(node: BrokerNode) => Content}
 */
const ifAnswered = (draw) => (node) => (node.uptime === undefined ? faint('–') : draw(node));

const memory = ifAnswered(({ mem_used, mem_limit }) =>
  gauge('Memory', mem_used / mem_limit, `${bytes(mem_used)} of ${bytes(mem_limit)}`),
);

const disk = ifAnswered(({ disk_free, disk_free_limit }) =>
  disk_free == null
    ? faint('unknown')
    : gauge('Disk', disk_free_limit / disk_free, `${bytes(disk_free)} free, alarm at ${bytes(disk_free_limit)}`),
);

const files = ifAnswered(({ fd_used, fd_total }) =>
  gauge('Open files', fd_used / fd_total, `${count(fd_used)} of ${count(fd_total)}`),
);

const uptime = ifAnswered((node) => duration(node.uptime));

/** @param {BrokerNode} node */
const kind = (node) => flags({ RAM: node.type === 'ram' });

/** @param {BrokerNode[]} nodes */
const inCluster = (nodes) => nodes.some((node) => node.cluster_address);

/** @type {Layout<BrokerNode>} */
export const NODES = {
  key: (node) => [node.name],
  none: 'No nodes.',
  columns: [
    { title: 'Name', sort: 'name', cell: (node) => [link(node.name, 'nodes', node.name), ...kind(node)] },
    { title: 'State', cell: health },
    { ...countColumn('Leads', 'leaders'), when: inCluster },
    { ...countColumn('Replicas', 'replicas'), when: inCluster, minor: true },
    { title: 'Lag', sort: 'lag', numeric: true, cell: (node) => lag(node.lag), when: inCluster },
    { title: 'Memory', sort: 'mem_used', cell: memory },
    { title: 'Disk', sort: 'disk_free', cell: disk },
    { title: 'Open files', sort: 'fd_used', cell: files, minor: true },
    { title: 'Uptime', sort: 'uptime', numeric: true, cell: uptime, minor: true },
  ],
};

/** @type {Layout<NonNullable<Overview['listeners']>[number]>} */
const LISTENERS = {
  key: (listener) => [listener.ip_address, listener.port],
  none: 'No listeners.',
  columns: [
    textColumn('Protocol', 'protocol'),
    textColumn('Address', 'ip_address'),
    { title: 'Port', numeric: true, cell: (listener) => listener.port },
  ],
};

/** @type {Chart<BrokerNode>[]} */
const CHARTS = [
  { title: 'Memory', unit: 'bytes', series: [{ label: 'Used', colour: 'indigo', read: (node) => node.mem_used }] },
  {
    title: 'Disk',
    unit: 'bytes',
    series: [{ label: 'Free', colour: 'teal', read: (node) => node.disk_free ?? undefined }],
  },
];

/**
 * @param {View} view
 * @returns {Screen}
 */
export function nodesPage(view) {
  return {
    title: 'Nodes',
    body: listing(view, { path: () => 'nodes', layout: NODES, sort: 'name', search: 'Search nodes' }),
  };
}

/**
 * @param {View} view
 * @param {string} name
 * @returns {Screen}
 */
export function nodePage(view, name) {
  /** @type {Feed<BrokerNode>} */
  const feed = view.poll(path`nodes/${name}`);
  /** @type {Feed<Overview>} */
  const overview = view.poll('overview', 30_000);
  const listeners = overview.show((all) => table(LISTENERS, all.listeners?.filter(({ node }) => node === name) ?? []));
  return {
    title: name,
    badges: feed.show((node) => [health(node), ...kind(node)]),
    body: [
      feed.show(membership),
      columns(CHARTS.map((chart) => plot(view, feed, chart))),
      columns(panel('Details', feed.show(details)), panel('Listeners', listeners)),
    ],
  };
}

/** @param {BrokerNode} node */
function details(node) {
  return facts({
    Memory: memory(node),
    Disk: disk(node),
    'Open files': files(node),
    Uptime: uptime(node),
    Process: node.os_pid,
    Processors: node.processors,
    'Data directory': node.db_dir && code(node.db_dir),
    Configuration: Boolean(node.config_files?.length) && node.config_files?.map(code),
  });
}

/**
 * Nothing on a lone node.
 * @param {BrokerNode} node
 */
function membership({ cluster_address, leaders = 0, replicas = 0, partitions, ...node }) {
  if (!cluster_address) return false;
  const rows = facts({
    'Queues led': count(leaders),
    Replicas: count(replicas),
    'Entries behind': lag(node.lag),
    'Cluster address': code(cluster_address),
    Protocol: `version ${node.protocol_version}, and it offers ${node.offered_protocol_version}`,
    'Cannot reach': partitions.length > 0 && partitions.map(nodeLink),
  });
  return panel('Cluster', rows);
}
