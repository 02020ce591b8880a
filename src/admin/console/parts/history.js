// The samples of what the broker keeps no history of. The browser gathers them while the console is open.

/** @typedef {{time: number, values: (number | undefined)[]}} Sample A value is undefined while it is not known. */

const KEPT_TIME = 10 * 60_000;
const KEPT_SUBJECTS = 40;

/** @type {Map<string, Sample[]>} Least recently used first. */
const subjects = new Map();

/** @param {string} subject */
export function samplesOf(subject) {
  return subjects.get(subject) ?? [];
}

/**
 * @param {string} subject
 * @param {Sample['values']} values
 */
export function record(subject, values) {
  const time = Date.now();
  const recent = samplesOf(subject).filter((sample) => sample.time > time - KEPT_TIME && sample.time < time);
  subjects.delete(subject);
  subjects.set(subject, [...recent, { time, values }]);
  for (const oldest of [...subjects.keys()].slice(0, -KEPT_SUBJECTS)) subjects.delete(oldest);
}

export function forgetHistory() {
  subjects.clear();
}
