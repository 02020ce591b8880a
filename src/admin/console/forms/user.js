// Adding, editing and deleting a user.

/** @import {Connection, User} from '../core/types.js' */
/** @import {Version} from '../core/api.js' */
import { go, href } from '../core/address.js';
import { get, getVersion, ifMissing, ONLY_NEW, path, request } from '../core/api.js';
import { plural } from '../core/format.js';
import { session } from '../core/session.js';
import { confirmDestruction, openForm, quoted } from '../parts/dialog.js';
import { checkField, newNameField, textField, words } from '../parts/fields.js';
import { queuesGoingWith } from './cascade.js';
import { confirmRemoval } from './removal.js';

/** Each connection takes a request of its own. */
const MOST_EXAMINED = 50;

const ROLES = {
  management: 'Uses the console, in the vhosts where it has permissions.',
  policymaker: 'Also writes policies there.',
  monitoring: 'Also sees nodes, and all vhosts and connections.',
  administrator: 'All of these, and manages users, vhosts and definitions.',
};

/** @param {string} [existing] Without it, the user is new. */
export async function editUser(existing) {
  /** @type {Version<User> | null} */
  const version = existing === undefined ? null : await getVersion(path`users/${existing}`);
  const old = version?.value;
  const name = newNameField({ value: old?.name });
  const secret = { type: 'password', autocomplete: 'new-password', half: true };
  const password = textField('Password', {
    ...secret,
    hint: old ? 'Empty keeps the old one.' : 'Empty admits no password.',
  });
  const again = textField('Repeat it', secret);
  const roles = Object.entries(ROLES).map(([tag, hint]) => ({
    tag,
    ...checkField(tag, old?.tags.includes(tag), hint),
  }));
  const others = textField('Other tags', { value: old?.tags.filter((tag) => !Object.hasOwn(ROLES, tag)).join(', ') });
  return openForm({
    title: old ? `Edit ${old.name}` : 'New user',
    action: 'Save',
    fields: [!old && name, password, again, ...roles, others],
    async submit() {
      if (password.value() !== again.value()) throw new Error('The two passwords differ.');
      const tags = [...roles.filter((role) => role.value()).map(({ tag }) => tag), ...words(others.value())];
      const body = { tags, password: old && !password.value() ? undefined : password.value() };
      async function submit() {
        await request('PUT', path`users/${name.value()}`, { body, headers: version?.unchanged ?? ONLY_NEW });
        go(href('users', name.value()));
        return 'User saved.';
      }
      const warnings = [
        !tags.includes('administrator') &&
          'You will no longer be an administrator, and cannot give yourself that tag back. ',
        Boolean(body.password) && 'The new password ends your session.',
      ].filter(Boolean);
      if (!old || old.name !== session.user?.name || !warnings.length) return submit();
      return confirmDestruction({ title: 'Change your own access?', action: 'Save anyway', text: warnings, submit });
    },
  });
}

/** @param {string} name */
export function deleteUser(name) {
  const self = name === session.user?.name && ' That is you: you will be logged out.';
  return confirmRemoval({
    action: 'Delete user',
    target: path`users/${name}`,
    done: 'User deleted.',
    section: 'users',
    async assess(signal) {
      /** @type {[unknown[], Connection[]]} */
      const [vhosts, connections] = await Promise.all([
        get(path`users/${name}/permissions?columns=vhost`, signal),
        get(path`connections/username/${name}?columns=name,vhost`, signal),
      ]);
      /** @type {(Connection | null)[]} */
      const first = await Promise.all(
        connections.slice(0, MOST_EXAMINED).map((one) => get(path`connections/${one.name}`, signal).catch(ifMissing)),
      );
      const { size, text } = await queuesGoingWith(
        connections.map((one, at) => first[at] ?? one),
        signal,
      );
      const lost = ` will be deleted with its permissions in ${plural(vhosts.length, 'vhost')}.`;
      const closed = connections.length > 0 && ` ${plural(connections.length, 'connection')} will close.`;
      const rest =
        connections.length > MOST_EXAMINED &&
        ` Their exclusive queues go too, and only those of the first ${MOST_EXAMINED} are counted.`;
      return { size, text: [quoted(name), lost, closed, rest, self, text] };
    },
  });
}
