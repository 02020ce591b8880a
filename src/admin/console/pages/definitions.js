// Definitions down to a file, and up from one.

/** @import {Review} from '../core/types.js' */
/** @import {View} from '../core/view.js' */
/** @import {Screen} from '../parts/panel.js' */
import { parameter } from '../core/address.js';
import { call, reasonOf, request } from '../core/api.js';
import { h, patch, save } from '../core/dom.js';
import { changesOf, tallyOf } from '../panels/review.js';
import { button } from '../parts/controls.js';
import { quoted } from '../parts/dialog.js';
import { fileField } from '../parts/fields.js';
import { toolbar, vhostFilter } from '../parts/filters.js';
import { inVhost } from '../parts/listing.js';
import { confirmLoss } from '../parts/loss.js';
import { columns, notice, panel } from '../parts/panel.js';

const target = () => inVhost('definitions')(parameter('vhost'));

/**
 * @param {View} view
 * @returns {Screen}
 */
export function definitionsPage(view) {
  return {
    title: 'Definitions',
    body: [toolbar(vhostFilter(view, () => {}, 'The whole broker')), columns(exporter(), importer())],
  };
}

function exporter() {
  const download = async () => save(await (await request('GET', target())).blob(), 'definitions.json');
  const text =
    "Exchanges, queues, bindings and policies in RabbitMQ's format, without messages. " +
    'The file of the whole broker also holds vhosts, users and their password hashes, so keep it safe.';
  return panel('Export', h('div', { class: 'prose' }, h('p', {}, text), button('Download', download, 'primary')));
}

function importer() {
  const picker = fileField('Definitions file', { accept: '.json,application/json' });
  const outcome = h('div', { class: 'outcome', role: 'alert' });

  async function review() {
    const [into, vhost, file] = [target(), parameter('vhost'), await picker.value()];
    // A copy, so that what is imported is what was reviewed.
    const body = new Blob([await file.arrayBuffer()]);
    /** @param {AbortSignal} [signal] */
    async function assess(signal) {
      /** @type {Review} */
      const review = await call('POST', `${into}?dry_run=true`, { body, signal });
      const where = vhost ? quoted(vhost) : 'the broker';
      const summary = h('p', {}, quoted(file.name), ' is sound. In ', where, ` it means: ${tallyOf(review)}.`);
      return {
        terms: JSON.stringify(review.changes),
        counts: review.warnings.join(),
        text: [summary, changesOf(review)],
      };
    }
    const first = await assess();
    patch(outcome);
    async function submit() {
      await request('POST', into, { body });
      return 'Definitions imported.';
    }
    await confirmLoss({ title: 'Import definitions?', action: 'Import', assess, first, submit });
  }

  const text =
    'Adds and updates, and deletes no definition. The whole file is checked first, and you are told what it would change.';
  const form = h(
    'form',
    { class: 'prose' },
    h('p', {}, text),
    picker.element,
    h('button', { class: 'primary' }, 'Review'),
    outcome,
  );
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = 'true';
    await review().catch((error) => patch(outcome, notice('critical', reasonOf(error))));
    form.ariaBusy = null;
  };
  return panel('Import', form);
}
