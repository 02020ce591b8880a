// A client of the stream protocol, as the console shows it.

import { once } from 'node:events';
import { connect } from 'node:net';
import { Broker } from './support/broker.js';
import { expect, test as base } from './support/fixtures.js';

const test = base.extend({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
  broker: async ({}, use) => {
    const broker = await Broker.start("stream.listen = '127.0.0.1:0'");
    await use(broker);
    await broker.stop();
  },
});

/**
 * @param {number} size
 * @param {number} value
 */
const number = (size, value) => Buffer.from(value.toString(16).padStart(2 * size, '0'), 'hex');

/**
 * @param {number} size Of the length.
 * @param {(Buffer | string)[]} parts
 */
function sized(size, ...parts) {
  const content = Buffer.concat(parts.map((part) => Buffer.from(part)));
  return Buffer.concat([number(size, content.length), content]);
}

/**
 * @param {number} key
 * @param {Buffer[]} fields
 */
const request = (key, ...fields) => sized(4, number(2, key), number(2, 1), number(4, key), ...fields);

test("a stream's page shows each reader's lag, and a connection its readers and publishers", async ({ ui, broker }) => {
  const channel = await broker.channel();
  await channel.assertQueue('orders', { arguments: { 'x-queue-type': 'stream' } });
  for (const body of ['a', 'b', 'c']) channel.sendToQueue('orders', Buffer.from(body));
  await channel.waitForConfirms();
  const { listeners } = await broker.get('overview');
  const { ip_address: host, port } = listeners.find(({ protocol }) => protocol === 'stream');
  const socket = connect(port, host).resume();
  await once(socket, 'connect');
  socket.write(request(0x13, sized(2, 'PLAIN'), sized(4, '\0guest\0guest')));
  socket.write(request(0x15, sized(2, '/')));
  socket.write(request(0x01, number(1, 0), sized(2, '<b>till</b>'), sized(2, 'orders')));
  // From the first offset, without credit.
  socket.write(request(0x07, number(1, 0), sized(2, 'orders'), number(2, 1), number(2, 0)));

  await ui.open('queues/%2F/orders');
  const reader = ui.row('running', ui.panel('Readers'));
  await expect(reader.getByRole('cell').nth(3)).toHaveText('3');
  await reader.getByRole('link').click();
  await expect(ui.row('<b>till</b>', ui.panel('Publishers'))).toContainText('orders');
  await expect(ui.row('orders', ui.panel('Readers'))).toBeVisible();
  socket.destroy();
});
