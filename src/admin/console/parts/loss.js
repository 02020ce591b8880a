// The question before something is lost. It shows the broker's count, and does not go ahead with a higher one.

/** @import {Content} from '../core/dom.js' */
/** @import {Form, Outcome} from './dialog.js' */
import { ApiError } from '../core/api.js';
import { h, patch } from '../core/dom.js';
import { count } from '../core/format.js';
import { confirmDestruction } from './dialog.js';
import { checkField } from './fields.js';

/**
 * @typedef {object} Loss
 * @property {Content} text
 * @property {number} [size] How many messages it concerns.
 * @property {number} [limit] The count that the broker can check as it makes the change, if it can check one.
 * @property {string} [counts] In place of `size`, where the broker counts in words. Any change is taken for a rise.
 * @property {boolean} [isUncertain] The broker could not count everything.
 * @property {string} [terms] The rest of what the user agrees to, which must not change either.
 */

/**
 * @typedef {object} Question
 * @property {string} action
 * @property {string} [title]
 * @property {(signal: AbortSignal) => Promise<Loss>} assess Is asked at first, and again after the yes.
 * @property {Loss} [first] What `assess` has just said.
 * @property {() => void} [validate] Throws unless the fields are right.
 * @property {(limit?: number) => Promise<Outcome>} submit Fails with 412 if the broker counts more than `limit`.
 * @property {Form<void>['fields']} [fields]
 */

/** @param {Question} question */
export function confirmLoss({ action, title = `${action}?`, assess, first, validate, submit, fields = [] }) {
  const element = h('div', { class: 'loss' }, 'Asking the broker…');
  // A busy queue's count never holds still.
  const anyway = checkField('Go ahead even if more arrive');
  anyway.element.hidden = true;
  let shown = first;

  /** @param {Loss} loss */
  function show(loss) {
    shown = loss;
    patch(element, loss.text);
  }

  /**
   * Counts again, and throws if the loss is no longer the one that was shown.
   * @param {AbortSignal} signal
   * @returns {Promise<number | undefined>} The limit that the user has agreed to.
   */
  async function recount(signal) {
    const [before, now] = [shown, await assess(signal)];
    show(now);
    if (now.terms !== before?.terms) throw new Error('Nothing was done, since this has changed. Read it again.');
    if (now.isUncertain && !before?.isUncertain)
      throw new Error('Nothing was done, since the count is no longer certain. Read it again.');
    if (anyway.value()) return undefined;
    const [then, size] = [before?.size ?? 0, now.size ?? 0];
    if (size > then || now.counts !== before?.counts) {
      anyway.element.hidden = false;
      const how = size > then ? `risen from ${count(then)} to ${count(size)}` : 'changed';
      throw new Error(`Nothing was done, since the count has ${how}.`);
    }
    return now.isUncertain || now.limit === undefined ? undefined : Math.max(now.limit, before?.limit ?? 0);
  }

  return confirmDestruction({
    title,
    action,
    fields: [{ element }, ...fields, anyway],
    load: async (signal) => show(first ?? (await assess(signal))),
    async check(signal) {
      validate?.();
      return recount(signal);
    },
    async submit(limit, stop) {
      try {
        return await submit(limit);
      } catch (error) {
        if (limit !== undefined && error instanceof ApiError && error.status === 412) {
          anyway.element.hidden = false;
          await recount(stop);
        }
        throw error;
      }
    },
  });
}

/**
 * @param {Content[]} items
 * @param {number} [total] How many there are, if that is more than are given.
 */
export function bullets(items, total = items.length) {
  const more = total > items.length && h('li', {}, `and ${count(total - items.length)} more`);
  return (
    total > 0 &&
    h(
      'ul',
      { class: 'bullets', tabindex: 0 },
      items.map((item) => h('li', {}, item)),
      more,
    )
  );
}
