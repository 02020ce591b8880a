// Messages out to a file, in from one, and in from another broker.

/** @import {View} from '../core/view.js' */
/** @import {Job} from '../panels/arrival.js' */
/** @import {Screen} from '../parts/panel.js' */
import { reasonOf, request } from '../core/api.js';
import { h, patch, save } from '../core/dom.js';
import { bytes, count, name as shownName } from '../core/format.js';
import { runJob } from '../panels/arrival.js';
import { changesOf, tallyOf } from '../panels/review.js';
import { attempt, button } from '../parts/controls.js';
import { confirmDestruction } from '../parts/dialog.js';
import { checkField, fileField, textArea, textField } from '../parts/fields.js';
import { bullets } from '../parts/loss.js';
import { columns, notice, panel } from '../parts/panel.js';

/** @typedef {(job: Job) => ReturnType<typeof runJob>} Start */

const MOST_NAMED = 100;

const MIGRATES =
  'Messages leave the source, and its policies replace those of the same names. ' +
  'So do its users, on a new node or if you have asked for that: you may then have to log in again.';
const RESTORES =
  "Publishers wait until the end. Unless you have named queues, the backup's policies replace those of the same " +
  'names. So do its users, on a new node or if you have asked for that: you may then have to log in again.';

/**
 * @param {View} view
 * @returns {Screen}
 */
export function backupPage(view) {
  const region = h('div', { class: 'live', role: 'status' });
  /** @type {Start} */
  const start = async (job) => {
    if (region.ariaBusy) return;
    region.ariaBusy = 'true';
    return runJob(region, job, view.signal).finally(() => (region.ariaBusy = null));
  };
  return { title: 'Backup', body: [region, columns(copier(view), restorer(start)), migrator(start)] };
}

/** @param {View} view */
function copier({ signal }) {
  const outcome = h('div', { class: 'outcome', role: 'status' });
  const say = (/** @type {string} */ tone, /** @type {string} */ text) => patch(outcome, notice(tone, text));

  async function download() {
    say('info', 'Copying …');
    const response = await request('GET', 'backup', { signal, patient: true });
    const file = await response.blob().catch(() => {
      throw new Error("No backup was made: it broke off, or is too large for this browser. See the broker's log.");
    });
    save(file, `leveret-${new Date().toISOString().slice(0, 10)}.backup`);
    say('good', `The backup has ${bytes(file.size)}.`);
  }
  const text =
    'All definitions and messages as they are at this moment, while clients carry on. ' +
    'The file holds password hashes, so keep it safe. For gigabytes, use leveretctl backup.';
  const action = button('Download', () => download().catch((error) => say('critical', reasonOf(error))), 'primary');
  return panel('Back up', h('div', { class: 'prose' }, h('p', {}, text), action, outcome));
}

/**
 * A form that starts its job as a dry run. The real one follows if the user has asked for it, and agrees to what the
 * dry run has found.
 * @param {{action: string, text: string, warning: string, fields: {element: Element}[]}} words
 * @param {Start} start
 * @param {() => Promise<(dryRun: boolean) => Job>} prepare Reads the fields.
 */
function jobForm({ action, text, warning, fields }, start, prepare) {
  const real = h('button', { class: 'primary' }, action);
  const form = h(
    'form',
    { class: 'prose' },
    h('p', {}, text),
    h('div', { class: 'fields' }, ...fields.map((field) => field.element)),
    // Enter presses the first.
    h('div', { class: 'actions' }, h('button', {}, 'Dry run'), real),
  );
  /** @param {boolean} isReal */
  async function run(isReal) {
    const job = await prepare();
    const found = await start(job(true));
    if (!found || !isReal) return;
    const [field] = Object.values(job(true).counts);
    const line = (/** @type {(typeof found.queues)[number]} */ row) => {
      const amount = row[field] === null ? 'unknown' : count(Number(row[field]));
      return `${shownName(row.name)} in vhost ${shownName(row.vhost)}: ${amount}${row.note ? ` (${row.note})` : ''}`;
    };
    const element = h(
      'div',
      { class: 'loss' },
      h('p', {}, `Definitions: ${tallyOf(found.definitions)}.`),
      changesOf(found.definitions),
      found.queues.length > 0 && h('p', {}, 'Messages for each queue:'),
      bullets(found.queues.slice(0, MOST_NAMED).map(line), found.queues.length),
    );
    confirmDestruction({
      title: `${action}?`,
      action,
      text: warning,
      fields: [{ element }],
      submit: async () => void start(job(false)),
    });
  }
  form.onsubmit = (event) => {
    event.preventDefault();
    attempt(() => run(event.submitter === real));
  };
  return panel(action, form);
}

/** @param {Start} start */
function restorer(start) {
  const picker = fileField('Backup file');
  const skip = checkField('Skip queues that have had messages on this node');
  const access = checkField(
    'Also restore users, permissions, limits and shovels',
    false,
    'A new node gets them anyway. On one in use, this brings back access that has been withdrawn since.',
  );
  const queues = textArea('Only these queues, one on each line');
  const vhost = textField('Their vhost', { placeholder: '/' });
  const words = {
    action: 'Restore',
    text: 'Brings a backup back to this node or cluster. The whole file is checked before anything changes.',
    warning: RESTORES,
    fields: [picker, skip, access, queues, vhost],
  };
  return jobForm(words, start, async () => {
    const flags = { skip_used: skip.value(), with_access: access.value() };
    const query = new URLSearchParams(Object.entries(flags).map(([name, flag]) => [name, String(flag)]));
    for (const name of queues.value().split('\n').filter(Boolean)) query.append('queue', name);
    if (vhost.value()) query.append('vhost', vhost.value());
    const [body, counts] = [await picker.value(), { Restored: 'restored', Skipped: 'skipped' }];
    return (dryRun) => ({ title: 'Restoring', target: `restore?${query}&dry_run=${dryRun}`, body, dryRun, counts });
  });
}

/** @param {Start} start */
function migrator(start) {
  const url = textField('Management URL', { required: true, half: true, placeholder: 'http://rabbit:15672' });
  const vhost = textField('Vhost', { half: true, placeholder: 'All' });
  const username = textField('Administrator', { required: true, half: true });
  const password = textField('Password', {
    required: true,
    half: true,
    type: 'password',
    autocomplete: 'new-password',
  });
  const amqp = textField('AMQP URI', { half: true, placeholder: "The URL's host, and the port that it names" });
  const authorities = textField('CA file on this node', { half: true, placeholder: "For https: the system's" });
  const access = checkField(
    'Also bring users, permissions, limits and shovels',
    false,
    'A first migration brings them anyway. On a node in use, this brings back access that has been withdrawn since.',
  );
  const retained = checkField(
    'Ignore retained MQTT messages',
    false,
    'They cannot be moved, and RabbitMQ cannot tell whether it has any.',
  );
  const words = {
    action: 'Migrate',
    text:
      "Copies a running RabbitMQ's definitions here, and moves its messages. " +
      'Leaving this page stops it. Nothing is lost by that, and another run carries on.',
    warning: MIGRATES,
    fields: [url, vhost, username, password, amqp, authorities, access, retained],
  };
  return jobForm(words, start, async () => {
    const body = {
      url: url.value(),
      username: username.value(),
      password: password.value(),
      vhosts: [vhost.value()].filter(Boolean),
      amqp_uri: amqp.value() || null,
      ca_file: authorities.value() || null,
      with_access: access.value(),
      ignore_retained: retained.value(),
    };
    const counts = { Found: 'found', Moved: 'moved', Left: 'left' };
    return (dryRun) => ({
      title: 'Migration',
      target: 'migrate',
      body: { ...body, dry_run: dryRun },
      dryRun,
      counts,
      stoppable: true,
    });
  });
}
