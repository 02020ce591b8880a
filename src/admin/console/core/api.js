// Requests to the broker's HTTP API.

import { parseJson } from './json.js';
import { inPlainWords } from './wording.js';

/** In milliseconds: how long the broker may take to begin an answer. A change may wait for a disk or an election. */
const TIMEOUT = { read: 30_000, change: 60_000 };

/** A request that the broker refused, or that never reached it (status 0). */
export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** Told of each 401, which means either a lack of rights or the end of the session. */
export const refusals = {
  /** @type {(target: string, reason: string) => void} */
  onUnauthorized: () => {},
};

/**
 * A template tag that makes each value one segment of a path.
 * @param {TemplateStringsArray} literals
 * @param {string[]} names
 */
export function path(literals, ...names) {
  return String.raw(literals, ...names.map(encodeURIComponent));
}

/**
 * @param {string} target
 * @param {Record<string, string | number | boolean | undefined>} parameters Empty ones are left out.
 */
export function withQuery(target, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  return given.length ? `${target}?${query}` : target;
}

/**
 * @typedef {object} Options
 * @property {object} [body] A file, or what is sent as JSON.
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 * @property {boolean} [patient] It has no timeout, since it takes as long as its file does.
 */

/**
 * @param {string} method
 * @param {string} target Relative to `api/`.
 * @param {Options} [options]
 */
export async function request(method, target, { body, headers, signal, patient = body instanceof Blob } = {}) {
  // A browser resolves such a segment even when it is escaped, and the request would hit another object.
  if (/\/\.\.?(\/|\?|$)/.test(target)) {
    throw new ApiError(400, 'A browser cannot address the names "." and "..". Use leveretctl for them.');
  }
  const [late, isRead] = [new AbortController(), method === 'GET'];
  const timer = patient ? 0 : setTimeout(() => late.abort(), isRead ? TIMEOUT.read : TIMEOUT.change);
  const response = await fetch(`api/${target}`, {
    method,
    signal: AbortSignal.any([late.signal, signal ?? late.signal]),
    cache: 'no-store',
    headers: { 'X-Requested-With': 'leveret', ...(body && { 'Content-Type': 'application/json' }), ...headers },
    body: body instanceof Blob ? body : JSON.stringify(body),
  }).catch(() => null);
  clearTimeout(timer);
  if (!response) {
    const what = late.signal.aborted ? 'The broker has not answered in time.' : 'The broker cannot be reached.';
    throw new ApiError(0, isRead ? what : `${what} Whether it has carried this out is not known.`);
  }
  if (response.ok) return response;
  // A proxy in between may answer with something other than the API's JSON.
  const reason = (await response.json().catch(() => null))?.reason ?? `${response.status} ${response.statusText}`;
  if (response.status === 401) refusals.onUnauthorized(target, reason);
  throw new ApiError(response.status, inPlainWords(reason));
}

/**
 * A request that is answered with JSON.
 * @template T
 * @param {string} method
 * @param {string} target
 * @param {Options} [options]
 * @returns {Promise<T>}
 */
export async function call(method, target, options) {
  return parseJson(await (await request(method, target, options)).text());
}

/**
 * @template T
 * @param {string} target
 * @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
export const get = (target, signal) => call('GET', target, { signal });

/**
 * For `catch`: what does not exist is null.
 * @param {unknown} error
 */
export function ifMissing(error) {
  if (error instanceof ApiError && error.status === 404) return null;
  throw error;
}

/**
 * A definition, and the headers with which a change fails if anybody else has changed or deleted it since.
 * @template T
 * @typedef {{value: T, unchanged: Record<string, string>}} Version
 */

/**
 * @template T
 * @param {string} target
 * @param {AbortSignal} [signal]
 * @returns {Promise<Version<T>>}
 */
export async function getVersion(target, signal) {
  const response = await request('GET', target, { signal });
  return { value: parseJson(await response.text()), unchanged: { 'If-Match': response.headers.get('ETag') ?? '*' } };
}

/** The headers with which a PUT refuses to replace what is there. */
export const ONLY_NEW = { 'If-None-Match': '*' };

/**
 * How many items a list has.
 * @param {string} list
 * @param {AbortSignal} signal
 */
export async function lengthOf(list, signal) {
  /** @type {{total_count: number}} */
  const page = await get(withQuery(list, { page: 1, page_size: 1, columns: 'name' }), signal);
  return page.total_count;
}

/**
 * One object of a list. More users may list vhosts and policies than may ask for one by its name.
 * @template {{name: string}} T
 * @param {string} list
 * @param {string} name
 * @param {AbortSignal} signal
 * @param {Record<string, number>} [query]
 * @returns {Promise<T>}
 */
export async function findIn(list, name, signal, query) {
  const exactly = `^${name.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')}$`;
  /** @type {{items: T[]}} */
  const { items } = await get(withQuery(list, { page: 1, name: exactly, use_regex: true, ...query }), signal);
  return items.find((item) => item.name === name) ?? Promise.reject(new ApiError(404, `'${name}' was not found`));
}

/**
 * The objects of a body that has one on each line, in the batches in which they arrive.
 * @template T
 * @param {string} target
 * @param {AbortSignal} signal
 * @param {object} [body] With one, the request is a POST.
 * @returns {AsyncGenerator<T[]>}
 */
export async function* follow(target, signal, body) {
  const silent = new AbortController();
  const options = { signal: AbortSignal.any([signal, silent.signal]), body, patient: Boolean(body) };
  const response = await request(body ? 'POST' : 'GET', target, options);
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  async function read() {
    // The broker sends a line every few seconds, even when it has nothing to tell.
    const timer = setTimeout(() => silent.abort(), TIMEOUT.read);
    try {
      return (await reader?.read())?.value;
    } catch {
      throw new ApiError(0, silent.signal.aborted ? 'The broker has fallen silent.' : 'The broker has gone.');
    } finally {
      clearTimeout(timer);
    }
  }
  let rest = '';
  for (let text = await read(); text; text = await read()) {
    const lines = (rest + text).split('\n');
    rest = lines.pop() ?? '';
    yield lines.map(parseJson);
  }
}

/** @param {unknown} error */
export function reasonOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * The UTF-8 bytes of `text`, one to a character, as `btoa` and header values need them.
 * @param {string} text
 */
export function utf8(text) {
  return String.fromCharCode(...new TextEncoder().encode(text));
}
