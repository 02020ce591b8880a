// Small pieces that show one value: links to objects, badges, figures.

/** @import {Metered, Table} from '../core/types.js' */
import { href } from '../core/address.js';
import { h } from '../core/dom.js';
import * as format from '../core/format.js';
import { may } from '../core/session.js';

/**
 * @param {string} text
 * @param {string[]} segments
 */
export function link(text, ...segments) {
  return h('a', { class: 'name', href: href(...segments), title: text }, format.name(text));
}

/**
 * The default exchange has an empty name, which cannot be a segment of a path.
 * @param {string} name
 */
export const exchangeSegment = (name) => name || 'amq.default';

/** @param {string} name */
export const exchangeTitle = (name) => name || '(default)';

/**
 * @param {string} vhost
 * @param {string} name
 */
export const exchangeLink = (vhost, name) => link(exchangeTitle(name), 'exchanges', vhost, exchangeSegment(name));

/**
 * @param {string} vhost
 * @param {string} name
 */
export const queueLink = (vhost, name) => link(name, 'queues', vhost, name);

/** @param {string} name */
export const nodeLink = (name) => (may('monitoring') ? link(name, 'nodes', name) : plain(name));

/**
 * @param {string} text
 * @param {string} [tone] `good`, `info`, `warning`, `critical` or `accent`.
 */
export function badge(text, tone = '') {
  return h('span', { class: `badge ${tone}` }, text);
}

/** @param {string} vhost */
export const vhostBadge = (vhost) => badge(`vhost ${format.name(vhost)}`);

/**
 * A badge for each name whose flag is set.
 * @param {Record<string, unknown>} named
 */
export function flags(named) {
  return Object.keys(named).flatMap((name) => (named[name] ? [badge(name)] : []));
}

/** @param {string} name */
export function state(name) {
  const tone = {
    running: 'good',
    active: 'good',
    watching: 'good',
    blocked: 'critical',
    alarm: 'critical',
    down: 'critical',
    error: 'critical',
    terminated: 'critical',
    minority: 'critical',
    partitioned: 'critical',
    drained: 'warning',
    paused: 'warning',
    partial: 'warning',
  }[name];
  return h('span', { class: `state ${tone ?? ''}` }, name);
}

/** @param {string} text */
export const code = (text) => (text ? h('code', { title: text }, format.name(text)) : faint('(empty)'));

/** @param {string} text */
export const faint = (text) => h('span', { class: 'faint' }, text);

/** @param {string} text */
export const plain = (text) => h('span', { class: 'name', title: text }, format.name(text));

/**
 * Zeros recede, so that the eye finds the other figures. What is not known is no zero.
 * @param {number | null | undefined} value
 * @param {(value: number) => string} [write]
 */
export function figure(value, write = format.count) {
  if (value == null) return h('span', { class: 'faint', title: 'Unknown' }, '–');
  return h('span', { class: value ? null : 'faint' }, write(value));
}

/**
 * @param {Metered} object
 * @param {string} counter
 */
export function rateOf(object, counter) {
  return object.message_stats?.[`${counter}_details`]?.rate;
}

/**
 * The entries of a field table, or nothing if it has none.
 * @param {Table} table
 */
export function pairs(table) {
  const all = Object.entries(table).map(([name, value]) =>
    h('code', { class: 'pair' }, faint(`${name}: `), format.field(value)),
  );
  return all.length > 0 && h('span', { class: 'pairs' }, all);
}
