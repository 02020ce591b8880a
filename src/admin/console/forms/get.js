// Getting messages from a queue, as a client would.

/** @import {Content} from '../core/dom.js' */
/** @import {Message, Named, Queue} from '../core/types.js' */
import { call, path } from '../core/api.js';
import { h } from '../core/dom.js';
import { plural, span } from '../core/format.js';
import { openForm, quoted } from '../parts/dialog.js';
import { numberField, selectField } from '../parts/fields.js';
import { bullets, confirmLoss } from '../parts/loss.js';
import { exchangeTitle } from '../parts/values.js';
import { loadQueue } from './queue.js';
import { explain } from './route.js';
import { MOST_MESSAGES, sifter } from './sifting.js';

const [PUT_BACK, REMOVE, REJECT] = ['ack_requeue_true', 'ack_requeue_false', 'reject_requeue_false'];

/**
 * Where the first messages of a queue would go if they were rejected, as a line for each fate.
 * @param {Queue} queue
 * @param {number} size
 * @param {AbortSignal} signal
 * @returns {Promise<string[]>}
 */
async function fatesOfRejected(queue, size, signal) {
  const {
    'x-dead-letter-exchange': exchange,
    'x-dead-letter-routing-key': key,
    ...settings
  } = queue.effective_arguments;
  if (typeof exchange !== 'string')
    return [`${plural(size, 'message')} will be discarded: the queue has no dead-letter exchange.`];
  const lost = settings['x-dead-letter-strategy'] === 'at-least-once' ? 'wait as pending dead letters' : 'be discarded';
  const search = sifter(queue, 'peek');
  const { messages } = await search.run({ limit: MOST_MESSAGES, truncate: 0 }, { signal });
  const ready = messages.filter(({ due_at, dead_letter_reason }) => !due_at && !dead_letter_reason).slice(0, size);

  /** @type {Map<string, Promise<boolean>>} */
  const fullness = new Map();
  /** @param {string} to */
  function isFull(to) {
    // A dry run takes the right to write there, which a rejection does not.
    const trial = () => sifter(queue, 'redrive').run({ to, limit: size, dry_run: true }, { signal });
    if (!fullness.has(to))
      fullness.set(
        to,
        trial().then(
          ({ left }) => Object.keys(left).length > 0,
          () => false,
        ),
      );
    return fullness.get(to);
  }

  const dlx = `the dead-letter exchange ${exchangeTitle(exchange)}`;
  const fates = ready.map(async ({ routing_key, properties }) => {
    const question = { routing_key: String(key ?? routing_key), properties };
    const route = await explain({ vhost: queue.vhost, name: exchange }, question, signal).catch((error) =>
      error.status === 404 ? null : Promise.reject(error),
    );
    if (!route?.routed) return `will ${lost}: ${dlx} ${route ? 'routes them to no queue' : 'does not exist'}.`;
    const full = await Promise.all(route.queues.map(isFull));
    const names = route.queues.map((name, at) =>
      full[at] ? `${name} (it lacks room, so these or its oldest may be lost)` : name,
    );
    return `will go to ${names.join(', ')}.`;
  });
  const groups = Map.groupBy(await Promise.all(fates), (fate) => fate);
  const lines = [...groups].map(([fate, { length }]) => `${plural(length, 'message')} ${fate}`);
  return ready.length < size
    ? [...lines, `Where ${plural(size - ready.length, 'more message')} would go is not known.`]
    : lines;
}

/**
 * @param {Named} source
 * @param {(messages: Message[], areGone: boolean) => void} show
 */
export function getMessages(source, show) {
  const count = numberField('How many', { value: 1, min: 1, max: MOST_MESSAGES, required: true, half: true });
  const modes = /** @type {[string, string][]} */ ([
    [PUT_BACK, 'Put them back'],
    [REMOVE, 'Remove them'],
    [REJECT, 'Reject them (dead-letter)'],
  ]);
  const mode = selectField('Afterwards', modes, { half: true });
  let size = 0;

  /** @param {number | null} most */
  async function take(most) {
    // Whole, since this may be the only copy.
    const body = { count: most, ackmode: mode.value(), encoding: 'auto' };
    show(await call('POST', path`queues/${source.vhost}/${source.name}/get`, { body }), mode.value() !== PUT_BACK);
  }

  /** @param {AbortSignal} signal */
  async function assess(signal) {
    const queue = await loadQueue(source, signal);
    size = Math.min(count.value() ?? 0, queue.messages_ready ?? Infinity);
    if (!size) throw new Error('The queue has no ready message.');
    const fates = mode.value() === REJECT ? await fatesOfRejected(queue, size, signal) : [];
    const end = queue.rewind_window ? `. Rewind can undo that for ${span(queue.rewind_window)}.` : ' for good.';
    /** @type {Content} */
    const text = [
      h('p', {}, `The first ${plural(size, 'message')} will leave `, quoted(queue.name), fates.length ? '.' : end),
      bullets(fates),
      h('p', {}, 'You can download each until you get or peek again, close the panel or leave the page.'),
    ];
    return { size, text, terms: fates.join() };
  }

  return openForm({
    title: `Get from ${source.name}`,
    action: 'Get',
    text: 'A message that is put back is marked redelivered. Peek changes nothing.',
    fields: [count, mode],
    check: async (signal) => (mode.value() === PUT_BACK ? null : assess(signal)),
    submit(first) {
      if (!first) return take(count.value());
      const verb = mode.value() === REJECT ? 'Reject' : 'Remove';
      return confirmLoss({
        title: `${verb} messages?`,
        action: `Get and ${verb.toLowerCase()}`,
        assess,
        first,
        submit: () => take(size),
      });
    },
  });
}
