// Federation links, their upstreams, and shovels.

/** @import {FederationLink, Parameter, Shovel} from '../core/types.js' */
/** @import {View} from '../core/view.js' */
/** @import {Screen} from '../parts/panel.js' */
/** @import {Column, Layout} from '../parts/table.js' */
import { path, request } from '../core/api.js';
import { h } from '../core/dom.js';
import { may } from '../core/session.js';
import { confirmRemoval } from '../forms/removal.js';
import { button } from '../parts/controls.js';
import { openForm, quoted } from '../parts/dialog.js';
import { sublisting } from '../parts/listing.js';
import { panel } from '../parts/panel.js';
import { countColumn, minor, onSeveralNodes, textColumn, VHOST } from '../parts/table.js';
import { exchangeLink, pairs, plain, queueLink, state } from '../parts/values.js';

/**
 * @param {string} name
 * @param {boolean} isBlocked
 * @param {string} [reason]
 */
const condition = (name, isBlocked, reason) => [
  state(name === 'running' && isBlocked ? 'blocked' : name),
  reason && h('p', { class: 'reason' }, reason),
];

/**
 * @param {string} name
 * @param {string} target
 */
const restartButton = (name, target) =>
  button('Restart', () =>
    openForm({
      title: 'Restart?',
      action: 'Restart',
      question: true,
      text: [quoted(name), ' will connect anew. The messages that it holds go back to their source.'],
      submit: () => request('DELETE', target).then(() => 'Restarted.'),
    }),
  );

/** @type {Column<{forwarded: number, pending: number}>[]} */
const COUNTS = [countColumn('Forwarded', 'forwarded'), minor(countColumn('Pending', 'pending'))];

/** @type {Layout<FederationLink>} */
const LINKS = {
  key: (link) => [link.id, link.node],
  none: 'No federation link is running. A policy that names an upstream starts one.',
  columns: [
    {
      title: 'To',
      sort: 'name',
      cell: ({ type, vhost, name }) => (type === 'queue' ? queueLink : exchangeLink)(vhost, name),
    },
    minor(textColumn('Type', 'type')),
    VHOST,
    textColumn('Upstream', 'upstream'),
    minor({ ...textColumn('Node', 'node'), when: onSeveralNodes }),
    { title: 'State', sort: 'status', cell: (link) => condition(link.status, link.blocked, link.error) },
    ...COUNTS,
    {
      title: '',
      cell: ({ vhost, id, node, name }) =>
        may('policymaker') && restartButton(name, path`federation-links/vhost/${vhost}/${id}/${node}/restart`),
    },
  ],
};

/**
 * @param {Shovel} shovel
 * @param {'src' | 'dest'} side
 */
const end = (shovel, side) =>
  plain(
    [shovel[`${side}_queue`] ?? shovel[`${side}_exchange`] ?? shovel[`${side}_address`], shovel[`${side}_uri`]]
      .filter(Boolean)
      .join(' at '),
  );

/** @param {Shovel} shovel */
function shovelButtons({ vhost, name }) {
  const target = path`shovels/vhost/${vhost}/${name}`;
  const text = [
    quoted(name),
    ' will stop, and its definition will be deleted. What it has not moved stays at its source.',
  ];
  const remove = () => confirmRemoval({ action: 'Delete shovel', text, target, done: 'Shovel deleted.' });
  return [restartButton(name, `${target}/restart`), button('Delete', remove, 'danger')];
}

/** @type {Layout<Shovel>} */
const SHOVELS = {
  key: (shovel) => [shovel.vhost, shovel.name, shovel.type, shovel.node],
  none: 'No shovel is running.',
  columns: [
    textColumn('Name', 'name'),
    VHOST,
    minor({ title: 'From', cell: (shovel) => end(shovel, 'src') }),
    minor({ title: 'To', cell: (shovel) => end(shovel, 'dest') }),
    minor({ ...textColumn('Node', 'node'), when: onSeveralNodes }),
    {
      title: 'State',
      sort: 'state',
      cell: (one) => condition(one.state, one.blocked_status === 'blocked', one.reason),
    },
    ...COUNTS,
    { title: '', cell: (shovel) => may('policymaker') && shovel.type === 'dynamic' && shovelButtons(shovel) },
  ],
};

/** @type {Layout<Parameter>} */
const UPSTREAMS = {
  key: (upstream) => [upstream.vhost, upstream.name],
  none: 'No upstream is defined.',
  columns: [
    textColumn('Name', 'name'),
    VHOST,
    {
      title: 'URI',
      cell: ({ value }) =>
        plain(
          [value.uri]
            .flat()
            .join(', ')
            .replace(/\/\/[^,]*@/g, '//'),
        ),
    },
    minor({
      title: 'Settings',
      cell: ({ value }) => pairs(Object.fromEntries(Object.entries(value).filter(([key]) => key !== 'uri'))),
    }),
  ],
};

/**
 * @param {View} view
 * @returns {Screen}
 */
export function linksPage(view) {
  return {
    title: 'Links',
    body: [
      panel(
        'Federation links',
        sublisting(view, 'links', { path: () => 'federation-links', layout: LINKS, sort: 'name' }),
      ),
      panel('Shovels', sublisting(view, 'shovels', { path: () => 'shovels', layout: SHOVELS, sort: 'name' })),
      may('policymaker') &&
        panel(
          'Upstreams',
          sublisting(view, 'upstreams', { path: () => 'parameters/federation-upstream', layout: UPSTREAMS }),
        ),
    ],
  };
}
