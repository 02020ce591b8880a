// The messages that were got from a queue or peeked at, kept in step with what the user does to that queue.

/** @import {Message, Queue} from '../core/types.js' */
/** @import {Look} from '../forms/peek.js' */
import { reasonOf } from '../core/api.js';
import { h, save } from '../core/dom.js';
import { clock } from '../core/format.js';
import { confirmDeletion, moveMessages } from '../forms/mending.js';
import { SHOWN_BYTES, sifter } from '../forms/sifting.js';
import { button, iconButton } from '../parts/controls.js';
import { empty, notice, panel } from '../parts/panel.js';
import { faint } from '../parts/values.js';
import { bodyOf, messageCard } from './message.js';

/** @type {Record<string, string>} */
const STATES = { peek: 'Waiting', 'peek-unacked': 'Unacked', 'peek-kept': 'Kept for a rewind' };

export class MessagesPanel {
  element = h('div', { class: 'live' });
  /** @type {Look} The last peek, which the dialogs start from. */
  look = { route: 'peek', filter: {} };
  /** @type {'nothing' | 'peeked' | 'returned' | 'removed'} */
  #showing = 'nothing';
  #reload = new AbortController();

  /**
   * Peeks, and shows what it finds.
   * @param {Queue} queue
   * @param {Look} look
   */
  async load(queue, look) {
    this.#reload.abort();
    const { signal } = (this.#reload = new AbortController());
    try {
      const { messages } = await sifter(queue, look.route).run({ ...look.filter, truncate: SHOWN_BYTES }, { signal });
      if (!signal.aborted) this.showPeeked(queue, look, messages);
    } catch (error) {
      if (!signal.aborted) this.#show('peeked', '', notice('critical', reasonOf(error)));
    }
  }

  /**
   * @param {Queue} queue
   * @param {Look} look
   * @param {Message[]} messages
   */
  showPeeked(queue, look, messages) {
    this.look = look;
    const cards = messages.map((message) => messageCard(queue.vhost, message, this.#actions(queue, message)));
    const again = iconButton('refresh', 'Peek again', () => this.load(queue, look));
    this.#show('peeked', STATES[look.route], cards, again);
  }

  /**
   * @param {Queue} queue
   * @param {Message[]} messages
   * @param {boolean} areGone
   */
  showGot(queue, messages, areGone) {
    const card = (/** @type {Message} */ message) =>
      messageCard(
        queue.vhost,
        message,
        button('Download', () => save(bodyOf(message), 'message'), 'small'),
      );
    this.#show(areGone ? 'removed' : 'returned', areGone ? 'Taken out of the queue' : 'Put back', messages.map(card));
  }

  /**
   * Follows a dialog that may change which messages the queue has. One that fails may have changed some too.
   * @param {Queue} queue
   * @param {Promise<boolean>} dialog
   */
  async after(queue, dialog) {
    const isDone = await dialog;
    if (this.#showing === 'peeked' && this.element.isConnected) this.load(queue, this.look);
    else if (this.#showing === 'returned' && isDone) this.#close();
  }

  /**
   * @param {Queue} queue
   * @param {Message} message
   */
  #actions(queue, message) {
    const { route, filter } = this.look;
    const only = { cursor: message.selection, limit: 1, ...(route === 'peek-kept' && { since: filter.since }) };
    async function download() {
      const [whole] = (await sifter(queue, route).run({ ...only, encoding: 'base64' })).messages;
      if (!whole) throw new Error('That message is no longer there.');
      save(bodyOf(whole), 'message');
    }
    /** @param {'Redrive' | 'Rewind'} action */
    const move = (action) => button(action, () => this.after(queue, moveMessages(queue, action, only)), 'small');
    const isWaiting = route === 'peek' && queue.type !== 'stream';
    return [
      button('Download', download, 'small'),
      route === 'peek-kept' && move('Rewind'),
      isWaiting && !holdsDelayed(queue) && move('Redrive'),
      isWaiting && button('Delete', () => this.after(queue, confirmDeletion(queue, only, 1)), 'small danger'),
    ];
  }

  /**
   * @param {'peeked' | 'returned' | 'removed'} showing
   * @param {string} state
   * @param {Element | Element[]} body
   * @param {Element} [action]
   */
  #show(showing, state, body, action) {
    this.#reload.abort();
    const isNew = this.#showing !== showing;
    this.#showing = showing;
    const content = Array.isArray(body) && !body.length ? empty('The queue has no such message.') : body;
    const actions = [
      state && faint(`${state} at ${clock(Date.now())}`),
      action,
      iconButton('close', 'Close', () => this.#close()),
    ];
    this.element.replaceChildren(panel('Messages', content, actions));
    if (isNew) this.element.querySelector('header')?.scrollIntoView({ block: 'nearest' });
  }

  #close() {
    this.#reload.abort();
    [this.#showing, this.look] = ['nothing', { route: 'peek', filter: {} }];
    this.element.replaceChildren();
  }
}

/**
 * Whether it is the queue in which a delayed exchange keeps its messages.
 * @param {{name: string}} queue
 */
export const holdsDelayed = ({ name }) => name.startsWith('amq.delayed.');
