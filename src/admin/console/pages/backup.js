// Messages out to a file, in from one, and in from another broker.

/** @import {View} from '../core/view.js' */
/** @import {Job} from '../panels/arrival.js' */
/** @import {Screen} from '../parts/panel.js' */
import { reasonOf, request } from '../core/api.js';
import { h, patch, save } from '../core/dom.js';
import { bytes } from '../core/format.js';
import { runJob } from '../panels/arrival.js';
import { button } from '../parts/controls.js';
import { confirmDestruction } from '../parts/dialog.js';
import { checkField, textArea, textField } from '../parts/fields.js';
import { columns, notice, panel } from '../parts/panel.js';

/** @typedef {(job: Job) => void} Start */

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
  const start = (job) => {
    if (region.ariaBusy) return;
    region.ariaBusy = 'true';
    runJob(region, job, view.signal).finally(() => (region.ariaBusy = null));
  };
  return { title: 'Backup', body: [columns(copier(view), restorer(start)), migrator(start), region] };
}

/** @param {View} view */
function copier({ signal }) {
  const outcome = h('div', { class: 'outcome', role: 'status' });
  const say = (/** @type {string} */ tone, /** @type {string} */ text) => patch(outcome, notice(tone, text));

  async function download() {
    say('info', 'Copying …');
    const response = await request('GET', 'backup', { signal });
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
 * A form that starts its job as a dry run, or for real once the user has agreed.
 * @param {{action: string, text: string, warning: string, fields: {element: Element}[]}} words
 * @param {(dryRun: boolean) => void} start
 */
function jobForm({ action, text, warning, fields }, start) {
  const real = h('button', { class: 'primary' }, action);
  const form = h(
    'form',
    { class: 'prose' },
    h('p', {}, text),
    h('div', { class: 'fields' }, ...fields.map((field) => field.element)),
    // Enter presses the first.
    h('div', { class: 'actions' }, h('button', {}, 'Dry run'), real),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    if (event.submitter !== real) start(true);
    else confirmDestruction({ title: `${action}?`, action, text: warning, submit: async () => start(false) });
  };
  return panel(action, form);
}

/** @param {Start} start */
function restorer(start) {
  const picker = textField('Backup file', { type: 'file', required: true });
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
  return jobForm(words, (dryRun) => {
    const flags = { dry_run: dryRun, skip_used: skip.value(), with_access: access.value() };
    const query = new URLSearchParams(Object.entries(flags).map(([name, flag]) => [name, String(flag)]));
    for (const name of queues.value().split('\n').filter(Boolean)) query.append('queue', name);
    if (vhost.value()) query.append('vhost', vhost.value());
    const [body, target] = [picker.input.files?.[0], `restore?${query}`];
    if (body) start({ title: 'Restoring', target, body, dryRun, counts: { Restored: 'restored', Skipped: 'skipped' } });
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
  return jobForm(words, (dryRun) => {
    const body = {
      url: url.value(),
      username: username.value(),
      password: password.value(),
      vhosts: [vhost.value()].filter(Boolean),
      amqp_uri: amqp.value() || null,
      ca_file: authorities.value() || null,
      with_access: access.value(),
      ignore_retained: retained.value(),
      dry_run: dryRun,
    };
    const counts = { Found: 'found', Moved: 'moved', Left: 'left' };
    start({ title: 'Migration', target: 'migrate', body, dryRun, counts, stoppable: true });
  });
}
