// Declaring, altering, purging and deleting a queue.

/** @import {Named, Queue, Table} from '../core/types.js' */
import { go, href } from '../core/address.js';
import { get, ifMissing, lengthOf, path, request, withQuery } from '../core/api.js';
import { h } from '../core/dom.js';
import { count, field, plural, span } from '../core/format.js';
import { changesFrom, same } from '../core/json.js';
import { openForm, quoted } from '../parts/dialog.js';
import { checkField, nameField, newNameField, selectField, vhostField } from '../parts/fields.js';
import { bullets, confirmLoss } from '../parts/loss.js';
import { doubt, tableField } from '../parts/table-field.js';
import { exchangesGoingWith, messageCount } from './cascade.js';
import { lowering } from './lowering.js';
import { confirmRemoval } from './removal.js';
import { ARGUMENTS, overridden, QUEUE_TYPES } from './settings.js';

/**
 * @param {Named} queue
 * @param {AbortSignal} [signal]
 * @returns {Promise<Queue>}
 */
export const loadQueue = ({ vhost, name }, signal) => get(path`queues/${vhost}/${name}`, signal);

export async function declareQueue() {
  const name = newNameField();
  const vhost = await vhostField();
  const type = selectField('Type', [['', "The vhost's default"], ...QUEUE_TYPES], { half: true });
  const durable = checkField('Durable', true, 'Survives a restart.');
  const autoDelete = checkField('Auto-delete', false, 'Is deleted when its last consumer leaves.');
  const hint = 'Gets what is rejected, expires or is over a limit here.';
  const dead = nameField('Dead-letter queue', () => path`queues/${vhost.value()}`, { required: false, hint });
  const extra = tableField('Arguments', 'argument', { known: ARGUMENTS, closed: true });
  return openForm({
    title: 'Declare a queue',
    action: 'Declare',
    fields: [name, vhost, type, durable, autoDelete, dead, extra],
    async check(signal) {
      if (!dead.value()) return {};
      const route = { 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': dead.value() };
      const twice = Object.keys(route).find((key) => Object.hasOwn(extra.value(), key));
      if (twice) throw new Error(`Give either a dead-letter queue or "${twice}".`);
      const found = await loadQueue({ vhost: vhost.value(), name: dead.value() }, signal).catch(ifMissing);
      if (!found) throw new Error(`There is no queue "${dead.value()}" for the dead letters. Declare it first.`);
      return route;
    },
    async submit(route) {
      const all = { ...(type.value() && { 'x-queue-type': type.value() }), ...route, ...extra.value() };
      const body = { durable: durable.value(), auto_delete: autoDelete.value(), arguments: all };
      const { status } = await request('PUT', path`queues/${vhost.value()}/${name.value()}`, { body });
      go(href('queues', vhost.value(), name.value()));
      if (status !== 201) return { tone: 'warning', text: 'That queue already exists, and is left as it is.' };
      const unknown = Object.keys(all).find((key) => !Object.hasOwn(ARGUMENTS, key));
      if (unknown === undefined) return 'Queue declared.';
      return {
        tone: 'warning',
        text: `Queue declared, but ${unknown} has no effect. ${doubt(unknown, Object.keys(ARGUMENTS))}`,
      };
    },
  });
}

/** @param {Table} table */
const listed = (table) =>
  Object.entries(table)
    .map(([key, value]) => `${key} is ${field(value)}`)
    .join(', and ');

/** @param {Named} queue */
export async function alterQueue(queue) {
  const old = await loadQueue(queue);
  const before = Object.fromEntries(Object.entries(old.arguments).filter(([key]) => key !== 'x-queue-type'));
  const after = tableField('Arguments', 'argument', { known: ARGUMENTS, value: before, closed: true });
  const ruled = listed(overridden(old));
  return openForm({
    title: `Alter ${queue.name}`,
    action: 'Alter',
    text: [
      'It holds at once, for waiting messages too. You are asked before any is dropped. ',
      'Clients may declare the queue with the old arguments or the new ones.',
      ruled && ` By a policy, ${ruled}.`,
    ],
    fields: [after],
    async check(signal) {
      const changes = changesFrom(before, after.value());
      const names = Object.keys(changes);
      if (!names.length) throw new Error('You have changed nothing.');
      const change = lowering('PATCH', path`queues/${queue.vhost}/${queue.name}`, { body: { arguments: changes } });
      /** @param {AbortSignal} signal */
      async function assess(signal) {
        const now = (await loadQueue(queue, signal)).arguments;
        const taken = names.find((key) => !same(now[key], before[key]));
        if (taken === undefined) return change.assess(signal);
        throw new Error(
          `Somebody has changed ${taken} meanwhile, to ${field(now[taken] ?? 'nothing')}. Open this form again.`,
        );
      }
      return { names, change, assess, first: await assess(signal) };
    },
    async submit({ names, change, assess, first }) {
      async function submit() {
        const outcome = await change.carryOut('Queue altered.');
        const now = await loadQueue(queue).catch(() => null);
        const held = now && listed(overridden(now, names));
        if (!held) return outcome;
        const policies = [now.policy, now.operator_policy].filter(Boolean).join(' or ');
        return {
          tone: /** @type {const} */ ('warning'),
          text: `${outcome.text} But by the policy ${policies}, ${held}.`,
        };
      }
      return first.isHarmless
        ? submit()
        : confirmLoss({ title: 'Lose messages?', action: 'Alter anyway', assess, first, submit });
    },
  });
}

/**
 * The kinds of message that a queue has, each with its count.
 * @param {Record<string, number | undefined>} kinds
 */
function tally(kinds) {
  const present = Object.entries(kinds)
    .map(([kind, number = 0]) => ({ kind, number }))
    .filter(({ number }) => number);
  const size = present.reduce((sum, { number }) => sum + number, 0);
  return { size, list: bullets(present.map(({ kind, number }) => `${count(number)} ${kind}`)) };
}

/** @param {Queue} queue */
const waiting = (queue) => ({
  ready: queue.messages_ready,
  'delayed, or waiting for a retry': queue.messages_delayed,
  'waiting to be dead-lettered': queue.messages_dlx,
});

/**
 * As text, since a query leaves out the number 0.
 * @param {number} [limit]
 */
const atMost = (limit) => ({ 'if-at-most': limit?.toString() });

/** @param {Named} queue */
export function purgeQueue({ vhost, name }) {
  return confirmRemoval({
    action: 'Purge queue',
    target: (limit) => withQuery(path`queues/${vhost}/${name}/contents`, atMost(limit)),
    done: 'Queue purged.',
    async assess(signal) {
      const queue = await loadQueue({ vhost, name }, signal);
      const { size, list } = tally(waiting(queue));
      const amount = messageCount(queue.messages === undefined ? null : size, queue.stale);
      const fate = queue.rewind_window
        ? `Rewind can bring them back for ${span(queue.rewind_window)}.`
        : 'They cannot be brought back.';
      const held = queue.messages_unacknowledged > 0 && ` The ${count(queue.messages_unacknowledged)} unacked stay.`;
      const start = h('p', {}, quoted(name), ' of vhost ', quoted(vhost), ` will lose ${amount}.`);
      return { size, limit: size, isUncertain: queue.stale, text: [start, list, h('p', {}, size > 0 && fate, held)] };
    },
  });
}

/** @param {Named} queue */
export function deleteQueue({ vhost, name }) {
  const [ifEmpty, ifUnused] = [checkField('Only if it is empty'), checkField('Only if it has no consumers')];
  const target = path`queues/${vhost}/${name}`;
  return confirmRemoval({
    action: 'Delete queue',
    target: (limit) =>
      withQuery(target, { 'if-empty': ifEmpty.value(), 'if-unused': ifUnused.value(), ...atMost(limit) }),
    done: 'Queue deleted.',
    section: 'queues',
    fields: [ifEmpty, ifUnused],
    async assess(signal) {
      const [queue, bindings, more] = await Promise.all([
        loadQueue({ vhost, name }, signal),
        lengthOf(`${target}/bindings`, signal),
        exchangesGoingWith(vhost, { destination_type: 'queue', destination: name }, signal),
      ]);
      const { size, list } = tally({
        ...waiting(queue),
        unacked: queue.messages_unacknowledged,
        'kept for a rewind': queue.messages_kept,
      });
      const amount = messageCount(queue.messages === undefined ? null : size, queue.stale);
      // Each queue has one from the default exchange.
      const lost = ` will be deleted with ${plural(bindings - 1, 'binding')} and ${amount}.`;
      const cancelled = queue.consumers > 0 && h('p', {}, `${plural(queue.consumers, 'consumer')} will be cancelled.`);
      const start = h('p', {}, quoted(name), ' of vhost ', quoted(vhost), lost);
      return {
        size: size + more.size,
        limit: queue.messages,
        isUncertain: queue.stale,
        terms: more.terms,
        text: [start, list, cancelled, more.text],
      };
    },
  });
}
