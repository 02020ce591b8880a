// Where a queue is served, and how its replicas are doing.

/** @import {Queue, Replica} from '../core/types.js' */
/** @import {Layout} from '../parts/table.js' */
import { count } from '../core/format.js';
import { panel } from '../parts/panel.js';
import { table } from '../parts/table.js';
import { badge, faint, figure, nodeLink, state } from '../parts/values.js';

/** @param {number | null | undefined} entries */
export const lag = (entries) => (entries == null ? faint('–') : figure(entries));

/**
 * For a list: the node that serves it, and how many of its replicas are in reach.
 * @param {Queue} queue
 */
export function place({ node, state: condition, replicas, stale }) {
  const [all, online] = [replicas ?? [], replicas?.filter((replica) => replica.online) ?? []];
  const behind = Math.max(0, ...online.map((replica) => replica.lag ?? 0));
  const lacksMuch = online.some((replica) => replica.lag != null && !replica.caught_up);
  const tone = condition !== 'running' ? 'critical' : online.length < all.length ? 'warning' : '';
  return [
    condition === 'running' ? nodeLink(node) : state(condition),
    replicas && badge(`${online.length} of ${all.length}`, tone),
    stale && badge('stale figures', 'warning'),
    (behind >= NOTABLE_LAG || lacksMuch) && badge(`lag ${count(behind)}`, 'warning'),
  ];
}

/** A replica that keeps up is a few entries behind. */
const NOTABLE_LAG = 16;

/**
 * Nothing for a queue that lives on one node.
 * @param {Queue} queue
 */
export function replicasPanel({ replicas, leader, term }) {
  /** @param {Replica} replica */
  const role = ({ node, voter }) =>
    node === leader ? badge('leader', 'accent') : badge(voter ? 'follower' : 'learner');
  /** @type {Layout<Replica>} */
  const layout = {
    key: (replica) => [replica.node],
    none: 'No replicas.',
    columns: [
      { title: 'Node', cell: (replica) => nodeLink(replica.node) },
      { title: 'Role', cell: role },
      { title: 'State', cell: (replica) => state(replica.online ? 'running' : 'down') },
      { title: 'Entries behind', numeric: true, cell: (replica) => lag(replica.lag) },
    ],
  };
  return replicas && panel('Replicas', table(layout, replicas), term != null && faint(`term ${term}`));
}
