// The part of the URL after `#`, which holds all that a link must restore: `#/queues/VHOST/NAME?sort=messages`.

import { withQuery } from './api.js';

/** @param {string[]} segments */
export function href(...segments) {
  return `#/${segments.map(encodeURIComponent).join('/')}`;
}

/** @param {string} link */
export function go(link) {
  location.hash = link;
}

function split() {
  const [, target, query] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { target, query: new URLSearchParams(query) };
}

/** The decoded segments, or null if an escape is malformed. */
export function segments() {
  try {
    return split().target.split('/').map(decodeURIComponent);
  } catch {
    return null;
  }
}

/** @param {string} name */
export function parameter(name) {
  return split().query.get(name) ?? '';
}

/**
 * Changes the query without leaving the page or adding to the history. An empty value removes its parameter.
 * @param {Record<string, string>} changes
 */
export function setParameters(changes) {
  const { target, query } = split();
  history.replaceState(null, '', withQuery(`#/${target}`, { ...Object.fromEntries(query), ...changes }));
}

/** @type {Map<string, string>} */
const lists = new Map();

/** Notes the search, order and page of the list that is on screen. */
export function rememberList() {
  lists.set(split().target, location.hash);
}

/**
 * A section's list, as the user has left it.
 * @param {string} section
 */
export const listAddress = (section) => lists.get(section) ?? href(section);
