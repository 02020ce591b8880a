// Granting and revoking permissions and topic permissions.

/** @import {Permission, TopicPermission} from '../core/types.js' */
/** @import {Version} from '../core/api.js' */
import { getVersion, ifMissing, ONLY_NEW, path, request } from '../core/api.js';
import { h } from '../core/dom.js';
import { session } from '../core/session.js';
import { confirmDestruction, openForm, quoted } from '../parts/dialog.js';
import { nameField, textField, vhostField } from '../parts/fields.js';
import { bullets } from '../parts/loss.js';
import { code } from '../parts/values.js';
import { confirmRemoval } from './removal.js';

/** @param {{user?: string, vhost?: string}} given */
async function holderFields(given) {
  const user = nameField('User', () => 'users', { value: given.user, readonly: given.user !== undefined, half: true });
  return { user, vhost: await vhostField(given.vhost) };
}

/**
 * @param {string} label
 * @param {string | undefined} value
 * @param {string} hint
 */
function patternField(label, value, hint) {
  return textField(label, { value: value ?? '.*', class: 'mono', hint });
}

/**
 * Sets rights. Those that the form has not shown are replaced only after a question.
 * @param {{target: string, source?: string, rights: Record<string, string>, more?: object}} grant `source` is where to
 *   read them, if that is not the target.
 * @param {Record<string, unknown>} shown
 * @param {AbortSignal} signal
 */
async function prepare({ target, source = target, rights, more }, shown, signal) {
  /** @type {Version<Record<string, string>> | null} */
  const current = await getVersion(source, signal).catch(ifMissing);
  if (!current && shown.read !== undefined) throw new Error('Somebody has revoked these permissions meanwhile.');
  async function submit() {
    await request('PUT', target, { body: { ...rights, ...more }, headers: current?.unchanged ?? ONLY_NEW });
    return 'Permissions saved.';
  }
  const names = Object.keys(rights);
  if (!current || names.every((name) => [shown[name], rights[name]].includes(current.value[name]))) return submit;
  const { user, vhost } = current.value;
  const lines = names.map((name) => {
    const [before, after] = [current.value[name], rights[name]];
    return before === after
      ? [`${name} stays `, code(before)]
      : [`${name} goes from `, code(before), ' to ', code(after)];
  });
  const text = [quoted(user), ' already has other permissions in ', quoted(vhost), '.'];
  const fields = [{ element: h('div', {}, bullets(lines)) }];
  return () => confirmDestruction({ title: 'Replace permissions?', action: 'Replace', text, fields, submit });
}

/** @param {Partial<Permission>} given */
export async function setPermission(given) {
  const { user, vhost } = await holderFields(given);
  const configure = patternField('Configure', given.configure, 'Declare and delete.');
  const write = patternField('Write', given.write, 'Publish, and be bound to.');
  const read = patternField('Read', given.read, 'Consume, get, purge, and be bound from.');
  return openForm({
    title: 'Set permissions',
    action: 'Save',
    text: 'Each is a regular expression for names of queues and exchanges. An empty one allows nothing.',
    fields: [user, vhost, configure, write, read],
    check(signal) {
      const rights = { configure: configure.value(), write: write.value(), read: read.value() };
      return prepare({ target: path`permissions/${vhost.value()}/${user.value()}`, rights }, given, signal);
    },
    submit: (save) => save(),
  });
}

/** @param {Partial<TopicPermission>} given */
export async function setTopicPermission(given) {
  const { user, vhost } = await holderFields(given);
  const settled = { value: given.exchange, readonly: given.exchange !== undefined };
  const exchange = nameField('Exchange', () => path`exchanges/${vhost.value()}`, settled);
  const write = patternField('Write', given.write, 'Publish with these keys.');
  const read = patternField('Read', given.read, 'Bind with these keys.');
  return openForm({
    title: 'Set topic permissions',
    action: 'Save',
    text: 'Each is a regular expression for routing keys, and may hold {username} and {vhost}.',
    fields: [user, vhost, exchange, write, read],
    check(signal) {
      const target = path`topic-permissions/${vhost.value()}/${user.value()}`;
      const [rights, more] = [{ write: write.value(), read: read.value() }, { exchange: exchange.value() }];
      return prepare({ target, source: target + path`/${more.exchange}`, rights, more }, given, signal);
    },
    submit: (save) => save(),
  });
}

/** @param {Permission} permission */
export function revoke({ user, vhost }) {
  confirmRemoval({
    action: 'Revoke permissions',
    text: [
      quoted(user),
      ' will lose all access to the vhost ',
      quoted(vhost),
      '.',
      user === session.user?.name && ' That is you.',
    ],
    target: path`permissions/${vhost}/${user}`,
    done: 'Permissions revoked.',
  });
}

/** @param {TopicPermission} permission */
export function revokeTopic({ user, vhost, exchange }) {
  confirmRemoval({
    action: 'Revoke topic permissions',
    text: ['Without them, ', quoted(user), ' may use every routing key on ', quoted(exchange), '.'],
    target: path`topic-permissions/${vhost}/${user}/${exchange}`,
    done: 'Topic permissions revoked.',
  });
}
