// The limits of a vhost or a user.

/** @import {Feed, View} from '../core/view.js' */
import { path, request } from '../core/api.js';
import { count } from '../core/format.js';
import { changesFrom } from '../core/json.js';
import { may } from '../core/session.js';
import { button } from '../parts/controls.js';
import { openForm } from '../parts/dialog.js';
import { numberField } from '../parts/fields.js';
import { facts, panel } from '../parts/panel.js';
import { faint } from '../parts/values.js';

const LIMITS = {
  vhost: { 'max-connections': 'Connections', 'max-queues': 'Queues' },
  user: { 'max-connections': 'Connections', 'max-channels': 'Channels' },
};

/**
 * A negative limit is none.
 * @param {number} [limit]
 */
const inEffect = (limit) => (limit !== undefined && limit < 0 ? undefined : limit);

/**
 * @param {View} view
 * @param {keyof typeof LIMITS} kind
 * @param {string} owner
 */
export function limitsPanel(view, kind, owner) {
  const target = path`${kind}-limits/${owner}`;
  const limits = Object.entries(LIMITS[kind]);
  /** @type {Feed<{value: Record<string, number | undefined>}[]>} */
  const feed = view.poll(target);

  /** @param {Record<string, number | undefined>} [set] */
  function edit(set = {}) {
    const options = { min: 0, placeholder: 'No limit', half: true };
    const fields = limits.map(([name, label]) => ({
      name,
      ...numberField(label, { value: inEffect(set[name]), ...options }),
    }));
    const read = () => Object.fromEntries(fields.map(({ name, value }) => [name, value()]));
    const before = read();
    return openForm({
      title: `Limits of ${owner}`,
      action: 'Save',
      fields,
      async submit() {
        await request('PATCH', target, { body: changesFrom(before, read()) });
        return 'Limits saved.';
      },
    });
  }

  /** @param {number} [limit] */
  const shown = (limit) => (limit === undefined || limit < 0 ? faint('No limit') : count(limit));
  return panel(
    'Limits',
    feed.show(([row]) => facts(Object.fromEntries(limits.map(([name, label]) => [label, shown(row?.value[name])])))),
    may('administrator') && feed.show(([row]) => button('Edit limits', () => edit(row?.value), 'small')),
  );
}
