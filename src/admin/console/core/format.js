// Numbers, sizes and times as people read them.

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const tenths = new Intl.NumberFormat('en', { maximumFractionDigits: 1 });
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

/** @param {number} number */
export const count = (number) => whole.format(number);

/** @param {number} number */
export const compact = (number) => short.format(number);

/** @param {number} perSecond */
export const rate = (perSecond) => `${(Math.abs(perSecond) < 10 ? tenths : whole).format(perSecond)}/s`;

/**
 * @param {number} number
 * @param {string} noun
 */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;

/** @param {number} size */
export function bytes(size) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), units.length - 1);
  const scaled = size / 1024 ** power;
  return `${(scaled < 100 ? tenths : whole).format(scaled)} ${units[power]}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.floor(Math.max(milliseconds, 0) / 1000);
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days}d ${hours % 24}h`;
  if (hours) return `${hours}h ${minutes % 60}m`;
  return minutes ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

/**
 * The local time of day.
 * @param {number} time
 * @param {3} [fractionalSecondDigits]
 */
export function clock(time, fractionalSecondDigits) {
  const digits = /** @type {const} */ ('2-digit');
  return new Date(time).toLocaleTimeString('en-GB', {
    hour: digits,
    minute: digits,
    second: digits,
    fractionalSecondDigits,
  });
}

/**
 * A value from a field table: text as it is, anything else as JSON.
 * @param {unknown} value
 */
export const field = (value) => (typeof value === 'string' ? value : JSON.stringify(value));

/**
 * The local date and time.
 * @param {number | string} time
 */
export const moment = (time) => new Date(time).toLocaleString('en-GB');

/** @param {number} time */
export const day = (time) => new Date(time).toLocaleDateString('en-GB', { weekday: 'short', day: 'numeric' });

/**
 * With a mark for each space at either end, which would otherwise make it look like another name.
 * @param {string} text
 */
export function name(text) {
  const [start, end] = [text.length - text.trimStart().length, text.trimEnd().length];
  return text.trim() ? '␣'.repeat(start) + text.trim() + '␣'.repeat(text.length - end) : '␣'.repeat(text.length);
}

/**
 * A setting or an age, which may be under a second.
 * @param {number} milliseconds
 */
export const span = (milliseconds) =>
  milliseconds > 0 && milliseconds < 1000 ? `${count(milliseconds)} ms` : duration(milliseconds).replace(/ 0\w$/, '');
