// The newest events of a trace. They outlast a visit to another page.

/** @import {TraceEvent} from '../core/types.js' */
import { parameter } from '../core/address.js';
import { follow, path, reasonOf, withQuery } from '../core/api.js';

/** @typedef {TraceEvent & {id: number, vhost: string}} Row */

const KEPT = 200;

export class Recording {
  /** @type {Row[]} Newest first. */
  rows = [];
  seen = 0;
  lost = 0;
  /** @type {'connecting' | 'watching' | 'stopped'} */
  state = 'stopped';
  failure = '';
  /** @type {string[]} The nodes whose events are missing. */
  unreachable = [];
  /** @type {number | null} When it last began again, after a time in which it saw nothing. */
  resumedAt = null;
  onChange = () => {};
  #run = new AbortController();

  clear() {
    [this.rows, this.seen, this.lost, this.resumedAt] = [[], 0, 0, null];
    this.onChange();
  }

  /** @param {string} [failure] */
  stop(failure = '') {
    this.#run.abort();
    [this.state, this.failure, this.unreachable] = ['stopped', failure, []];
    this.onChange();
  }

  /** With the filters in the address. */
  async start() {
    this.stop();
    const [vhost, kind] = [parameter('vhost'), parameter('event')];
    if (!vhost) return;
    const { signal } = (this.#run = new AbortController());
    const filters = Object.fromEntries(['exchange', 'queue', 'routing_key'].map((name) => [name, parameter(name)]));
    [this.state, this.resumedAt] = ['connecting', this.rows.length ? Date.now() : null];
    try {
      /** @type {AsyncGenerator<TraceEvent[]>} */
      const batches = follow(withQuery(path`trace/${vhost}`, filters), signal);
      for await (const events of batches) {
        if (signal.aborted) return;
        const wanted = events.filter(({ event }) => (kind ? event === kind : event !== 'watching' && event !== 'lost'));
        const rows = wanted.map((event) => ({ ...event, vhost, id: ++this.seen }));
        // Those of several nodes come in turns.
        this.rows = [...rows.reverse(), ...this.rows].sort((a, b) => b.time - a.time).slice(0, KEPT);
        for (const { event, count, unreachable = [] } of events) {
          if (event === 'lost') this.lost += count;
          if (event === 'watching') this.unreachable = unreachable;
        }
        this.state = 'watching';
        this.onChange();
      }
      this.stop('The broker ended the trace.');
    } catch (error) {
      if (!signal.aborted) this.stop(reasonOf(error));
    }
  }
}
