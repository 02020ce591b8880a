// Policies and operator policies, whose pages differ only in who may change them.

/** @import {Role} from '../core/session.js' */
/** @import {Policy} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
/** @import {PolicyKind} from '../forms/policy.js' */
/** @import {Screen} from '../parts/panel.js' */
/** @import {Layout} from '../parts/table.js' */
import { findIn, path } from '../core/api.js';
import { may } from '../core/session.js';
import { deletePolicy, editPolicy } from '../forms/policy.js';
import { addButton, button } from '../parts/controls.js';
import { inVhost, listing, sublisting } from '../parts/listing.js';
import { facts, panel } from '../parts/panel.js';
import { hiddenVhosts } from '../parts/scope.js';
import { countColumn, minor, textColumn, VHOST } from '../parts/table.js';
import { badge, code, exchangeLink, link, pairs, queueLink, vhostBadge } from '../parts/values.js';

/** @typedef {{name: string, kind: string, applies: boolean, policy: string | null, unsupported_keys: string[]}} Match */

/**
 * The queues and exchanges that a policy asks for, and whether each follows it.
 * @param {PolicyKind} kind
 * @param {string} vhost
 * @returns {Layout<Match>}
 */
function matchesIn(kind, vhost) {
  /** @param {Match} match */
  function verdict({ applies, policy, unsupported_keys: keys }) {
    if (applies) return badge('applies', 'good');
    if (keys.length) return [badge('passed over', 'warning'), `Its type does not take ${keys.join(', ')}.`];
    return policy === null
      ? badge('not applied', 'warning')
      : [badge('outranked', 'warning'), ' by ', link(policy, kind.path, vhost, policy)];
  }
  return {
    key: (match) => [match.kind, match.name],
    none: 'It matches no queue or exchange.',
    columns: [
      {
        title: 'Name',
        sort: 'name',
        cell: (match) => (match.kind === 'queue' ? queueLink : exchangeLink)(vhost, match.name),
      },
      textColumn('Kind', 'kind'),
      { title: 'This policy', sort: 'applies', cell: verdict },
    ],
  };
}

/**
 * @param {PolicyKind} kind
 * @param {string} title
 * @param {Role} editor
 */
export function policyPages(kind, title, editor) {
  /** @type {Layout<Policy>} */
  const layout = {
    key: (policy) => [policy.vhost, policy.name],
    none: `No ${title.toLowerCase()} yet.`,
    columns: [
      { title: 'Name', sort: 'name', cell: ({ vhost, name }) => link(name, kind.path, vhost, name) },
      VHOST,
      { title: 'Pattern', sort: 'pattern', cell: (policy) => code(policy.pattern) },
      textColumn('Applies to', 'apply-to'),
      minor({ title: 'Definition', cell: (policy) => pairs(policy.definition) }),
      countColumn('Priority', 'priority'),
    ],
  };

  /**
   * @param {View} view
   * @returns {Screen}
   */
  function list(view) {
    return {
      title,
      actions: may(editor) && addButton(`New ${kind.noun}`, () => editPolicy(kind)),
      body: listing(view, {
        path: inVhost(kind.path),
        layout,
        sort: 'name',
        search: 'Search policies',
        perVhost: true,
        gaps: hiddenVhosts,
      }),
    };
  }

  /**
   * @param {View} view
   * @param {string} vhost
   * @param {string} name
   * @returns {Screen}
   */
  function detail(view, vhost, name) {
    /** @type {Feed<Policy>} */
    const feed = view.poll((signal) => findIn(path`${kind.path}/${vhost}`, name, signal));
    const actions = may(editor) && [
      button('Edit', () => editPolicy(kind, { vhost, name })),
      button('Delete', () => deletePolicy(kind, { vhost, name }), 'danger'),
    ];
    const source = { path: () => path`${kind.path}/${vhost}/${name}/matches`, layout: matchesIn(kind, vhost) };
    const body = [panel('Details', feed.show(details)), panel('What it matches', sublisting(view, 'matches', source))];
    return { title: name, badges: vhostBadge(vhost), actions, body };
  }

  return { 0: list, 2: detail };
}

/** @param {Policy} policy */
function details(policy) {
  return facts({
    Vhost: link(policy.vhost, 'vhosts', policy.vhost),
    Pattern: code(policy.pattern),
    'Applies to': policy['apply-to'],
    Priority: policy.priority,
    Definition: pairs(policy.definition),
  });
}
