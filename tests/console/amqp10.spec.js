// An AMQP 1.0 client, rhea, as the console shows it.

import { once } from 'node:events';
import rhea from 'rhea';
import { expect, test } from './support/fixtures.js';

test('a connection shows its sessions and links, and a queue its messages', async ({ ui, broker }) => {
  for (const name of ['orders', 'jobs']) await broker.api('PUT', `queues/%2F/${name}`, { durable: true });
  const { hostname: host, port } = new URL(broker.amqpUrl);
  const container = rhea.create_container({ id: 'till-7' });
  const connection = container.connect({ host, port, username: 'guest', password: 'guest', reconnect: false });
  const sender = connection.open_sender({ name: '<b>out</b>', target: '/queues/orders' });
  connection.open_receiver({ name: 'in', source: '/queues/jobs', credit_window: 25 });
  await once(sender, 'sendable');
  sender.send({ body: rhea.message.data_section(Buffer.from('two coffees')), application_properties: { table: 4 } });
  await once(sender, 'accepted');

  await ui.open('connections');
  await ui.row('AMQP 1-0').getByRole('link').first().click();
  await expect(ui.panel('Details')).toContainText('till-7');
  await expect(ui.panel('Details')).toContainText(/Most sessions\s*64/);
  await expect(ui.row('<b>out</b>', ui.panel('Sending links'))).toContainText('/queues/orders');
  await expect(ui.row('jobs', ui.panel('Receiving links'))).toContainText('25');
  await ui.panel('Sessions').getByRole('link').click();
  await expect(ui.tile('Consumers')).toHaveText('1');

  await ui.open('queues/%2F/orders');
  await ui.press('Peek');
  await ui.submit('Peek');
  await expect(ui.panel('Messages')).toContainText('two coffees');
  connection.close();
  await once(connection, 'connection_close');
});
