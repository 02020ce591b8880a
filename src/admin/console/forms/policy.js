// Adding, editing and deleting a policy or an operator policy.

/** @import {Named, Policy} from '../core/types.js' */
/** @import {Setting} from '../parts/table-field.js' */
import { go, href, listAddress } from '../core/address.js';
import { getVersion, ONLY_NEW, path } from '../core/api.js';
import { h } from '../core/dom.js';
import { openForm, quoted } from '../parts/dialog.js';
import { newNameField, numberField, selectField, textField, vhostField } from '../parts/fields.js';
import { confirmLoss } from '../parts/loss.js';
import { tableField } from '../parts/table-field.js';
import { lowering } from './lowering.js';
import { number, QUEUE_SETTINGS, text } from './settings.js';

/** @typedef {{path: string, noun: string, targets: string[], known: Record<string, Setting>}} PolicyKind */

const QUEUES = ['queues', 'classic_queues', 'quorum_queues', 'streams'];
const CEILINGS = [
  'message-ttl',
  'expires',
  'max-length',
  'max-length-bytes',
  'delivery-limit',
  'overflow',
  'rewind-window',
  'queue-version',
  'max-in-memory-length',
  'max-in-memory-bytes',
];

/** @type {PolicyKind} */
export const POLICY = {
  path: 'policies',
  noun: 'policy',
  targets: ['all', 'exchanges', ...QUEUES],
  known: {
    ...QUEUE_SETTINGS,
    'alternate-exchange': text('Gets what matches no binding.'),
    'federation-upstream': text(),
    'federation-upstream-set': text(),
    'federation-upstream-pattern': text(),
    'ha-mode': text('all, exactly or nodes.'),
    'ha-params': { kind: 'JSON' },
    'target-group-size': number('How many replicas a quorum queue has.'),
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
 * @param {Named} [policy] Without it, the policy is new.
 */
export async function editPolicy(kind, policy) {
  /** @type {import('../core/api.js').Version<Policy> | undefined} */
  const version = policy && (await getVersion(path`${kind.path}/${policy.vhost}/${policy.name}`));
  const old = version?.value;
  const name = newNameField({ value: old?.name, half: true });
  const vhost = await vhostField(old?.vhost);
  const hint = 'A regular expression, searched for anywhere in the name. Anchor it with ^ and $.';
  const pattern = textField('Pattern', { value: old?.pattern, required: !old, class: 'mono', hint });
  const targets = [...new Set([...kind.targets, ...(old ? [old['apply-to']] : [])])];
  const target = selectField('Applies to', targets, { value: old?.['apply-to'], half: true });
  const priority = numberField('Priority', { value: old?.priority ?? 0, required: true, half: true });
  const definition = tableField('Definition', 'key', { known: kind.known, value: old?.definition });
  return openForm({
    title: old ? `Edit ${old.name}` : `New ${kind.noun}`,
    action: 'Save',
    text: 'It applies at once, to waiting messages too: you are asked before any is dropped.',
    fields: [...(old ? [] : [name, vhost]), pattern, target, priority, definition],
    async check(signal) {
      const rule = { pattern: pattern.value(), 'apply-to': target.value(), priority: priority.value() };
      const options = { body: { ...rule, definition: definition.value() }, headers: version?.unchanged ?? ONLY_NEW };
      const change = lowering('PUT', path`${kind.path}/${vhost.value()}/${name.value()}`, options);
      return { change, first: await change.assess(signal) };
    },
    submit({ change, first }) {
      async function submit() {
        const outcome = await change.carryOut('Policy saved.');
        go(href(kind.path, vhost.value(), name.value()));
        return outcome;
      }
      return first.isHarmless
        ? submit()
        : confirmLoss({ title: 'Lose messages?', action: 'Save anyway', assess: change.assess, first, submit });
    },
  });
}

/**
 * Another policy may then apply, with lower limits.
 * @param {PolicyKind} kind
 * @param {Named} policy
 */
export function deletePolicy(kind, { vhost, name }) {
  const change = lowering('DELETE', path`${kind.path}/${vhost}/${name}`, {});
  return confirmLoss({
    action: `Delete ${kind.noun}`,
    async assess(signal) {
      const { size, text } = await change.assess(signal);
      return {
        size,
        text: [h('p', {}, quoted(name), ' of vhost ', quoted(vhost), ' will no longer apply.'), h('div', {}, text)],
      };
    },
    async submit() {
      const outcome = await change.carryOut('Policy deleted.');
      go(listAddress(kind.path));
      return outcome;
    },
  });
}
