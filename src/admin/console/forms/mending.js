// Redriving, rewinding and deleting messages. Each counts first, and then acts on just those that it has counted.

/** @import {Named} from '../core/types.js' */
/** @import {Outcome} from '../parts/dialog.js' */
/** @import {Filter, Report} from './sifting.js' */
import { path } from '../core/api.js';
import { count, name as shownName, plural, span } from '../core/format.js';
import { confirmDestruction, openForm, quoted } from '../parts/dialog.js';
import { nameField } from '../parts/fields.js';
import { filterFields, periodFields, sifter } from './sifting.js';

/** @typedef {Named & {rewind_window?: number}} Source */

/** @param {Record<string, number>} counts */
const total = (counts) => Object.values(counts).reduce((sum, number) => sum + number, 0);

/** @param {Report} report */
function destinations({ moved, left }) {
  const going = Object.entries(moved).map(([name, number]) => `${plural(number, 'message')} to ${shownName(name)}.`);
  const staying = Object.entries(left).map(([why, number]) => `${plural(number, 'message')} not moved: ${why}.`);
  return [...going, ...staying].join(' ');
}

/**
 * Good news only if all that was promised is done.
 * @param {string} text
 * @param {Report} report
 * @param {{promised: number, done: number, refused?: number}} counts
 * @returns {Outcome}
 */
function verdict(text, report, { promised, done, refused = 0 }) {
  if (report.cursor) return { tone: 'warning', text: `Stopped. ${text}` };
  const gone = promised - done - refused;
  const more = gone > 0 ? ` ${count(gone)} of those counted had left the queue, or were with a consumer.` : '';
  return gone > 0 || refused > 0 ? { tone: 'warning', text: (text + more).trim() } : text;
}

/**
 * @param {Source} queue
 * @param {'Redrive' | 'Rewind'} action
 * @param {Filter} start With a `cursor`, it is about the one message that this selects.
 */
export function moveMessages(queue, action, start) {
  const isRewind = action === 'Rewind';
  const hint = `Left empty, each message goes back to ${isRewind ? 'the end of this queue' : 'the queue that it died in'}.`;
  const to = nameField('To queue', () => path`queues/${queue.vhost}`, { required: false, hint });
  const parts = start.cursor ? [] : [...(isRewind ? [periodFields(start)] : []), filterFields(start)];
  const [trial, move] = [sifter(queue, action.toLowerCase()), sifter(queue, action.toLowerCase())];
  return openForm({
    title: `${action} ${start.cursor ? 'one message ' : ''}from ${queue.name}`,
    action: 'Count',
    text:
      isRewind &&
      `Puts back messages that have left within the last ${span(queue.rewind_window ?? 0)}, in their order.`,
    fields: [...parts.map(({ fields }) => fields).flat(), to, trial],
    async check(signal) {
      const body = Object.assign(
        { to: to.value() || null },
        start.cursor && start,
        ...parts.map(({ value }) => value()),
      );
      const counted = await trial.run({ ...body, dry_run: true }, { signal });
      if (!total(counted.moved)) throw new Error(destinations(counted) || 'No message matches.');
      return { body, counted };
    },
    submit: ({ body, counted }) =>
      openForm({
        title: `${action} messages?`,
        action,
        text: destinations(counted),
        fields: [move],
        question: true,
        stoppable: true,
        async submit(_, stop) {
          const report = await move.run({ ...body, cursor: counted.selection, limit: counted.matched }, { stop });
          const counts = { promised: counted.matched, done: total(report.moved), refused: total(report.left) };
          return verdict(`${counts.done ? 'Moved' : 'Nothing was moved.'} ${destinations(report)}`, report, counts);
        },
      }),
  });
}

/**
 * @param {Source} queue
 * @param {Filter} chosen
 * @param {number} promised
 */
export function confirmDeletion(queue, chosen, promised) {
  const removal = sifter(queue, 'delete-messages');
  const fate = queue.rewind_window ? `. Rewind can undo that for ${span(queue.rewind_window)}.` : ' for good.';
  return confirmDestruction({
    title: 'Delete messages?',
    action: 'Delete messages',
    text: [
      `${plural(promised, 'message')} will leave `,
      quoted(queue.name),
      fate,
      ' None that arrives later is touched.',
    ],
    fields: [removal],
    stoppable: true,
    async submit(_, stop) {
      const report = await removal.run({ ...chosen, limit: promised }, { stop });
      return verdict(`${plural(report.deleted, 'message')} deleted.`, report, { promised, done: report.deleted });
    },
  });
}

/**
 * @param {Source} queue
 * @param {Filter} start
 */
export function deleteMessages(queue, start) {
  const [filter, trial] = [filterFields(start), sifter(queue, 'delete-messages')];
  return openForm({
    title: `Delete from ${queue.name}`,
    action: 'Count',
    fields: [...filter.fields, trial],
    async check(signal) {
      const chosen = filter.value();
      const { matched, selection } = await trial.run({ ...chosen, dry_run: true }, { signal });
      if (!matched) throw new Error('No message matches.');
      return { chosen: { ...chosen, cursor: selection }, matched };
    },
    submit: ({ chosen, matched }) => confirmDeletion(queue, chosen, matched),
  });
}
