// What a page cannot show: the vhosts that the user has no permissions in, and the nodes that are out of reach.

/** @import {Vhost} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
import { parameter } from '../core/address.js';
import * as format from '../core/format.js';
import { may } from '../core/session.js';
import { notice } from './panel.js';

const MOST_NAMED = 5;

/** @typedef {Pick<Vhost, 'name' | 'accessible' | 'cluster_state'>[]} Scope */

/**
 * @param {View} view
 * @returns {Feed<Scope>}
 */
export const pollScope = (view) => view.poll('vhosts?columns=name,accessible,cluster_state&disable_stats=true', 5000);

/** @param {string[]} names */
function some(names) {
  const more = names.length > MOST_NAMED ? ` and ${format.count(names.length - MOST_NAMED)} more` : '';
  return (
    names
      .slice(0, MOST_NAMED)
      .map((name) => `"${format.name(name)}"`)
      .join(', ') + more
  );
}

/**
 * Why what is inside vhosts is not all there, or nothing if it is.
 * @param {Scope} vhosts
 */
export function hiddenVhosts(vhosts) {
  if (!vhosts.length)
    return may('monitoring') ? '' : 'You have permissions in no vhost, so all that is in them is hidden from you.';
  const hidden = vhosts.filter(({ name, accessible }) => !accessible && [name, ''].includes(parameter('vhost')));
  const [noun, those] = hidden.length > 1 ? ['vhosts', 'them'] : ['vhost', 'it'];
  const names = some(hidden.map(({ name }) => name));
  return names && `You have no permissions in the ${noun} ${names}, so what is in ${those} is hidden from you.`;
}

/** @param {string[]} nodes */
export const outOfReach = (nodes) =>
  nodes.length
    ? `Out of reach: ${some(nodes)}. What only ${nodes.length > 1 ? 'those nodes know' : 'that node knows'} is missing.`
    : '';

/**
 * Why the clients are not all there, or nothing if they are.
 * @param {Scope} vhosts
 */
export function hiddenClients(vhosts) {
  const down = Object.entries(vhosts[0]?.cluster_state ?? {}).filter(([, state]) => state !== 'running');
  const own = may('monitoring') ? '' : 'Without the tag "monitoring" you see only your own.';
  return `${own} ${outOfReach(down.map(([node]) => node))}`.trim();
}

/** @param {string} why */
export const gapNotice = (why) => why !== '' && notice('warning', why);
