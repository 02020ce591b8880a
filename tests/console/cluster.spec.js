import { Broker } from './support/broker.js';
import { expect, test as base } from './support/fixtures.js';

const test = base.extend({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
  nodes: async ({}, use) => {
    const start = (name) => Broker.start(`node_name = '${name}'\n[cluster]\nlisten = '127.0.0.1:0'`);
    const nodes = await Promise.all(['ash', 'birch', 'cedar'].map(start));
    try {
      for (const node of nodes.slice(1)) await node.ctl('join_cluster', nodes[0].clusterAddress);
      await use(nodes);
    } finally {
      await Promise.all(nodes.map((node) => node.stop()));
    }
  },
  broker: ({ nodes }, use) => use(nodes[0]),
});

test('one node shows the leaders and replicas of all three, and the loss of one', async ({ ui, page, nodes }) => {
  const [ash, , cedar] = nodes;
  await cedar.api('PUT', 'queues/%2F/orders', { durable: true, arguments: { 'x-queue-type': 'quorum' } });
  await cedar.api('PUT', 'queues/%2F/scratch', { durable: true });
  ash.keepPublishing(await ash.channel(), '', 'orders');

  await ui.open('queues');
  await expect(ui.row('orders')).toContainText('cedar3 of 3');
  await page.getByRole('link', { name: 'orders' }).click();
  const replicas = ui.panel('Replicas');
  await expect(ui.row('leader', replicas)).toContainText('cedar');
  await ui.row('birch', replicas).getByRole('link').click();
  await expect(ui.panel('Cluster')).toContainText(/Queues led0Replicas1/);
  await expect(ui.panel('Memory')).toContainText(/Used[\d.]+ MiB/);

  await ui.open('trace?vhost=%2F&queue=scratch');
  await expect(page.getByText('watching', { exact: true })).toBeVisible();
  const far = await cedar.channel('far away');
  far.sendToQueue('scratch', Buffer.from('elsewhere'));
  await expect(ui.row('elsewhere')).toHaveText([/published.*on cedar/]);
  await ui.open('connections?q=far');
  await expect(ui.rows).toHaveText([/far away/]);
  await ui.open('queues/%2F/scratch');
  await ui.press('Purge');
  await expect(ui.dialog).toContainText('will lose 1 message');
  await ui.submit('Purge queue');
  await expect(ui.row('queue.purged', ui.panel('Events'))).toContainText('guest');

  await ui.open('trace?vhost=%2F&queue=scratch');
  await cedar.stop();
  await expect(page.getByRole('main')).toContainText('Out of reach: "cedar"');
  for (const address of ['events', 'connections']) {
    await ui.open(address);
    await expect(page.getByRole('main')).toContainText('Out of reach: "cedar"');
  }
  await ui.open('map');
  await expect(page.locator('.box.down')).toContainText(['scratchdown']);
  await ui.open('nodes/cedar');
  await expect(ui.panel('Disk').locator('.key')).toHaveText('Freeunknown');
  await ui.open('nodes');
  await expect(ui.rows.locator('.state')).toHaveText(['running', 'running', 'down']);
  await expect(ui.row('cedar')).not.toContainText('NaN');
  await ui.open('queues');
  await expect(ui.row('scratch')).toContainText('down');
  await expect(ui.row('scratch')).toContainText('stale figures');
  await expect(ui.row('orders')).toContainText(/(ash|birch)2 of 3/);
  await ui.open('queues/%2F/orders');
  await expect(ui.row('cedar', replicas)).toContainText(/followerdown[1-9]/);
  await ui.open();
  await expect(ui.panel('Needs attention')).toContainText('Node cedar is out of reach');
  await expect(ui.panel('Needs attention')).not.toContainText('Its only node');
  await page.getByRole('button', { name: /Show all/ }).click();
  await expect(ui.panel('Needs attention')).toContainText('Its only node');
});

test('a yes to a count does not hold once a node that was counted is lost', async ({ ui, nodes }) => {
  const [ash, , cedar] = nodes;
  await cedar.fill('jobs', ['a', 'b', 'c']);
  await ash.api('PUT', 'policies/%2F/cap', { pattern: 'jobs', definition: { 'max-length': 10 } });
  await ui.open('policies/%2F/cap');
  await ui.press('Edit');
  await ui.asked('Save', 'loses 1 of its 3 messages', { Value: '2' });
  cedar.process.kill('SIGKILL');
  await cedar.ended;
  await ui.refused('Save anyway', 'no longer certain');
  await expect(ui.dialog).toContainText('jobs cannot be counted');
  expect(await ash.get('policies/%2F/cap')).toMatchObject({ definition: { 'max-length': 10 } });
});
