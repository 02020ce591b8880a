// The list of users, and the page of one.

/** @import {User} from '../core/types.js' */
/** @import {Feed, View} from '../core/view.js' */
/** @import {Screen} from '../parts/panel.js' */
/** @import {Layout} from '../parts/table.js' */
import { path } from '../core/api.js';
import { deleteUser, editUser } from '../forms/user.js';
import { limitsPanel } from '../panels/limits.js';
import { permissionPanels } from '../panels/permissions.js';
import { addButton, button } from '../parts/controls.js';
import { listing } from '../parts/listing.js';
import { columns, facts, panel } from '../parts/panel.js';
import { badge, faint, link, pairs } from '../parts/values.js';

/** @param {User} user */
function tags(user) {
  return user.tags.length ? user.tags.map((tag) => badge(tag, tag === 'administrator' ? 'accent' : '')) : faint('None');
}

/** @param {User} user */
const password = ({ password_hash }) => (password_hash ? 'Set' : faint('None'));

/** @type {Layout<User>} */
const USERS = {
  key: (user) => [user.name],
  none: 'No users.',
  columns: [
    { title: 'Name', sort: 'name', cell: ({ name }) => link(name, 'users', name) },
    { title: 'Tags', cell: tags },
    { title: 'Password', cell: password },
    { title: 'Limits', cell: (user) => pairs(user.limits), minor: true },
  ],
};

/**
 * @param {View} view
 * @returns {Screen}
 */
export function usersPage(view) {
  return {
    title: 'Users',
    actions: addButton('New user', () => editUser()),
    body: listing(view, { path: () => 'users', layout: USERS, sort: 'name', search: 'Search users' }),
  };
}

/**
 * @param {View} view
 * @param {string} name
 * @returns {Screen}
 */
export function userPage(view, name) {
  /** @type {Feed<User>} */
  const feed = view.poll(path`users/${name}`);
  const details = feed.show((user) => facts({ Tags: tags(user), Password: password(user) }));
  return {
    title: name,
    actions: feed.show(() => [
      button('Edit', () => editUser(name)),
      button('Delete', () => deleteUser(name), 'danger'),
    ]),
    body: [columns(panel('Details', details), limitsPanel(view, 'user', name)), permissionPanels(view, 'user', name)],
  };
}
