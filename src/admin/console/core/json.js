// JSON whose integers keep all their digits. A JavaScript number has only 53 bits, and AMQP has 64.

/** An integer that no number can hold. It is shown and sent as it came, and is rounded only in arithmetic. */
export class LargeInteger {
  #digits;

  /** @param {string} digits */
  constructor(digits) {
    this.#digits = digits;
  }

  valueOf() {
    return Number(this.#digits);
  }

  toString() {
    return this.#digits;
  }

  toJSON() {
    return Reflect.get(JSON, 'rawJSON')(this.#digits);
  }
}

/**
 * @param {string} _
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function keepDigits(_, value, { source = '' } = {}) {
  const isLarge = typeof value === 'number' && !Number.isSafeInteger(value) && /^-?\d+$/.test(source);
  return isLarge ? new LargeInteger(source) : value;
}

/** @param {string} text */
export const parseJson = (text) => JSON.parse(text, /\d{16}/.test(text) ? keepDigits : undefined);

/**
 * @param {unknown} a
 * @param {unknown} b
 */
export const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

/**
 * The fields of `after` that differ from those of `before`, and null for each that has gone. A form sends only these,
 * so that it does not undo what somebody else has changed meanwhile.
 * @param {Record<string, unknown>} before
 * @param {Record<string, unknown>} after
 */
export function changesFrom(before, after) {
  const names = [...new Set([...Object.keys(before), ...Object.keys(after)])];
  const changed = names.filter((name) => !same(before[name] ?? null, after[name] ?? null));
  return Object.fromEntries(changed.map((name) => [name, after[name] ?? null]));
}
