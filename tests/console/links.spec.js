import { expect, test } from './support/fixtures.js';

test('links and shovels are shown with their trouble, restarted and deleted', async ({ ui, broker }) => {
  await broker.api('PUT', 'vhosts/east', {});
  await broker.api('PUT', 'exchanges/%2F/shop', { type: 'topic' });
  const upstream = (name, uri) => broker.api('PUT', `parameters/federation-upstream/%2F/${name}`, { value: { uri } });
  await upstream('good', 'amqp://guest:guest@/east');
  await upstream('lost', 'amqp://guest:hunter2@/east');
  await broker.api('PUT', 'policies/%2F/p', { pattern: '^shop$', definition: { 'federation-upstream-set': 'all' } });
  const value = { 'src-uri': 'amqp://', 'src-queue': 'from', 'dest-uri': 'amqp://', 'dest-queue': 'to' };
  await broker.api('PUT', 'parameters/shovel/%2F/mover', { value });

  await ui.open('links');
  const links = ui.panel('Federation links');
  await expect(ui.row('good', links)).toContainText('running');
  await expect(ui.row('lost', links)).toContainText("login of user 'guest' failed");
  await expect(ui.row('lost', ui.panel('Upstreams'))).toContainText('amqp:///east');
  await ui.press('Restart', ui.row('good', links));
  await ui.submit('Restart');

  await expect(ui.row('mover')).toContainText('from at amqp://');
  await ui.press('Delete', ui.row('mover'));
  await ui.submit('Delete shovel');
  await expect(ui.panel('Shovels')).toContainText('No shovel is running.');
});
