// Adding, editing and deleting a policy or an operator policy.

/** @import {Named, Policy} from '../core/types.js' */
/** @import {Kind} from '../parts/table-field.js' */
import { go, href } from '../core/address.js';
import { create, path, request } from '../core/api.js';
import { openForm, quoted } from '../parts/dialog.js';
import { numberField, selectField, textField, vhostField } from '../parts/fields.js';
import { tableField } from '../parts/table-field.js';
import { QUEUE_SETTINGS } from './queue.js';
import { confirmRemoval } from './removal.js';

/** @typedef {{path: string, noun: string, targets: string[], known: Record<string, Kind>}} PolicyKind */

const QUEUES = ['queues', 'classic_queues', 'quorum_queues', 'streams'];
const CEILINGS = ['message-ttl', 'expires', 'max-length', 'max-length-bytes', 'delivery-limit', 'overflow'];

/** @type {PolicyKind} */
export const POLICY = {
  path: 'policies',
  noun: 'policy',
  targets: ['all', 'exchanges', ...QUEUES],
  known: {
    ...QUEUE_SETTINGS,
    'alternate-exchange': 'text',
    'federation-upstream': 'text',
    'federation-upstream-set': 'text',
    'ha-mode': 'text',
    'ha-params': 'JSON',
  },
};

/** @type {PolicyKind} */
export const OPERATOR_POLICY = {
  path: 'operator-policies',
  noun: 'operator policy',
  targets: QUEUES,
  known: Object.fromEntries(CEILINGS.map((name) => [name, QUEUE_SETTINGS[name]])),
};

/**
 * @param {PolicyKind} kind
 * @param {Policy} [old] Without it, the policy is new.
 */
export async function editPolicy(kind, old) {
  const name = textField('Name', { required: true, value: old?.name, half: true });
  const vhost = await vhostField(old?.vhost);
  const hint = 'A regular expression, searched for anywhere in the name. Anchor it with ^ and $.';
  const pattern = textField('Pattern', { value: old?.pattern, required: !old, class: 'mono', hint });
  const targets = [...new Set([...kind.targets, ...(old ? [old['apply-to']] : [])])];
  const target = selectField('Applies to', targets, { value: old?.['apply-to'], half: true });
  const priority = numberField('Priority', { value: old?.priority ?? 0, required: true, half: true });
  const definition = tableField('Definition', 'key', { known: kind.known, value: old?.definition });
  openForm({
    title: old ? `Edit ${old.name}` : `New ${kind.noun}`,
    action: 'Save',
    text: 'It applies at once, to waiting messages too: a lower limit or TTL drops them.',
    fields: [...(old ? [] : [name, vhost]), pattern, target, priority, definition],
    async submit() {
      const rule = { pattern: pattern.value(), 'apply-to': target.value(), priority: priority.value() };
      const body = { ...rule, definition: definition.value() };
      const place = path`${kind.path}/${vhost.value()}/${name.value()}`;
      await (old ? request('PUT', place, { body }) : create(place, body));
      go(href(kind.path, vhost.value(), name.value()));
      return 'Policy saved.';
    },
  });
}

/**
 * @param {PolicyKind} kind
 * @param {Named} policy
 */
export function deletePolicy(kind, { vhost, name }) {
  confirmRemoval({
    action: `Delete ${kind.noun}`,
    text: [quoted(name), ' of vhost ', quoted(vhost), ' will no longer apply.'],
    target: path`${kind.path}/${vhost}/${name}`,
    done: 'Policy deleted.',
    then: href(kind.path),
  });
}
