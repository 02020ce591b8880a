// The lifetime of what is on screen, and the polling that keeps it current.

/** @import {Content} from './dom.js' */
import { ApiError, get, reasonOf } from './api.js';
import { h, patch } from './dom.js';
import { clock } from './format.js';

/** Milliseconds between the end of one poll and the start of the next. */
export const INTERVAL = 2000;

/** A load that takes longer counts as failed until it ends. */
const OVERDUE = 5000;

/** @type {Set<{refresh(): unknown, error: unknown}>} */
const feeds = new Set();
let paused = false;

/** Has the event `change` when a load has ended or is overdue, and when updates are paused or resumed. */
export const updates = new EventTarget();

/** Whether something on screen is older than it seems. What does not exist, or is not for this user, is an answer. */
export function isStale() {
  return [...feeds].some(
    ({ error }) => error && !(error instanceof ApiError && error.status >= 400 && error.status < 500),
  );
}

export function refreshAll() {
  for (const feed of feeds) feed.refresh();
}

export function isPaused() {
  return paused;
}

export function togglePause() {
  paused = !paused;
  if (!paused) refreshAll();
  updates.dispatchEvent(new Event('change'));
}

document.addEventListener('visibilitychange', () => {
  if (!document.hidden && !paused) refreshAll();
});

/**
 * A value that is loaded again and again while its view lives.
 * @template T
 */
export class Feed {
  /** @type {T | undefined} */
  value;
  /** @type {unknown} */
  error;
  /** When the value came, or 0. */
  loadedAt = 0;
  /** @type {((value: T) => void)[]} */
  #listeners = [];
  #attempt = new AbortController();
  #timer = 0;
  #load;
  #interval;
  #settled;

  /**
   * @param {(signal: AbortSignal) => Promise<T>} load
   * @param {number} interval
   * @param {AbortSignal} lifetime
   * @param {() => void} settled Called after each load, failed or not.
   */
  constructor(load, interval, lifetime, settled) {
    this.#load = load;
    this.#interval = interval;
    this.#settled = settled;
    feeds.add(this);
    lifetime.addEventListener('abort', () => {
      feeds.delete(this);
      this.#cancel();
    });
    this.refresh();
  }

  #cancel() {
    clearTimeout(this.#timer);
    this.#attempt.abort();
  }

  /** Loads now. A load that is under way is dropped, so an old answer never replaces a newer one. */
  async refresh() {
    this.#cancel();
    if (!feeds.has(this)) return;
    const { signal } = (this.#attempt = new AbortController());
    this.#timer = setTimeout(() => this.#end(new ApiError(0, 'The broker does not answer.')), OVERDUE);
    const [outcome] = await Promise.allSettled([this.#load(signal)]);
    if (signal.aborted) return;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => document.hidden || paused || this.refresh(), this.#interval);
    if (outcome.status === 'fulfilled') {
      [this.value, this.loadedAt] = [outcome.value, Date.now()];
      for (const listener of this.#listeners) listener(outcome.value);
    }
    this.#end(outcome.status === 'rejected' ? outcome.reason : undefined);
  }

  /** @param {unknown} error */
  #end(error) {
    this.error = error;
    this.#settled();
    updates.dispatchEvent(new Event('change'));
  }

  /** @param {(value: T) => void} listener */
  each(listener) {
    this.#listeners.push(listener);
    if (this.value !== undefined) listener(this.value);
  }

  /**
   * An element that always holds what `draw` makes of the latest value.
   * @param {(value: T) => Content} draw
   */
  show(draw) {
    const region = h('div', { class: 'live' });
    this.each((value) => patch(region, draw(value)));
    return region;
  }
}

/** Owns the feeds of one page, and reports their failures in `problems`. */
export class View {
  problems = h('div', { class: 'problems', role: 'alert' });
  /** @type {{error: unknown, loadedAt: number}[]} */
  #feeds = [];

  /** @param {AbortSignal} signal Aborts when the user leaves. */
  constructor(signal) {
    this.signal = signal;
  }

  /**
   * @template T
   * @param {string | ((signal: AbortSignal) => Promise<T>)} source A path of the API, or a way to load.
   * @param {number} [interval]
   * @returns {Feed<T>}
   */
  poll(source, interval = INTERVAL) {
    const load = typeof source === 'string' ? (/** @type {AbortSignal} */ signal) => get(source, signal) : source;
    const feed = new Feed(load, interval, this.signal, () => this.#report());
    this.#feeds.push(feed);
    return feed;
  }

  /** The first failure is enough: the others tend to follow from it. */
  #report() {
    const { error, loadedAt = 0 } = this.#feeds.find((feed) => feed.error) ?? {};
    const isMissing = error instanceof ApiError && error.status === 404;
    const age = loadedAt > 0 && !isMissing && ` What is shown is from ${clock(loadedAt)}.`;
    this.problems.classList.toggle('missing', isMissing);
    patch(this.problems, error ? h('p', { class: 'notice critical' }, reasonOf(error), age) : null);
  }
}
