// Plain words for the refusals that the broker gives in RabbitMQ's form, which programs rely on.

/** @type {[RegExp, string][]} */
const PLAIN = [
  [/^invalid arg ('[^']*') for .* of queue type rabbit_(\w+)_queue$/s, 'A $2 queue does not take $1.'],
  [/^invalid property 'non-durable' for .*/s, 'Only a classic queue can be other than durable.'],
  [/^invalid property 'auto-delete' for .*/s, 'Only a classic queue can be auto-delete.'],
  [/^invalid arg ('[^']*') for .* in vhost '.*?': /s, '$1 is refused: '],
  [
    /^inequivalent arg ('[^']*') for (\w+) .*: received (.*) but current is (.*)/s,
    'That $2 exists, and its $1 is $4, not $3.',
  ],
  [/\{value_negative,(-\d+)\}/, 'it cannot be negative, and $1 is'],
  [/\{value_zero,0\}/, 'it must be at least 1'],
  [/\{(?:value_too_large|max_value_exceeded),(\d+)\}/, '$1 is too large'],
  [/\{unacceptable_type,(\w+)\}/, 'it cannot be of the kind $1'],
  [/"expected integer, got \w+"/, 'it must be a whole number'],
  [/\binvalid_overflow$/, 'it must be drop-head, reject-publish or reject-publish-dlx'],
  [/\binvalid_dlx_strategy$/, 'it must be at-most-once or at-least-once'],
  [/\binvalid_max_age$/, 'it must be a number and one of the units Y, M, D, h, m and s, such as 7D'],
  [/\binvalid_queue_locator_arg$/, 'it must be balanced or client-local'],
  [/\brouting_key_but_no_dlx_defined$/, 'it needs x-dead-letter-exchange too'],
  [/\{invalid_expiration,.*/s, 'The expiration must be a whole number of milliseconds.'],
];

/** @param {string} reason */
export const inPlainWords = (reason) => PLAIN.reduce((text, [raw, plain]) => text.replace(raw, plain), reason);
