import { readFile } from 'node:fs/promises';
import { Broker } from './support/broker.js';
import { expect, test } from './support/fixtures.js';

test('messages are migrated, backed up and restored', async ({ ui, page, broker }) => {
  const source = await Broker.start();
  try {
    const channel = await source.channel();
    await channel.assertQueue('<b>orders');
    for (const text of ['a', 'b', 'c']) channel.sendToQueue('<b>orders', Buffer.from(text));
    await channel.waitForConfirms();
    // The source's guest replaces this one's, whose session would end.
    await broker.addUser('mover', 'administrator');
    await ui.open('backup', 'mover');
    const form = { 'Management URL': source.url, Administrator: 'guest', Password: 'guest' };
    for (const [label, value] of Object.entries(form)) await page.getByLabel(label).fill(value);
    await ui.press('Dry run', ui.panel('Migrate'));
    await expect(ui.rows.getByRole('cell')).toHaveText(['/', '<b>orders', '3', '0', '3']);
    await ui.press('Migrate');
    await expect(ui.dialog).toContainText("add queue '<b>orders'");
    await ui.submit('Migrate');
    await expect(ui.rows.getByRole('cell')).toHaveText(['/', '<b>orders', '3', '3', '0']);
  } finally {
    await source.stop();
  }

  await broker.addUser('leaver', 'management');
  const [download] = await Promise.all([page.waitForEvent('download'), ui.press('Download')]);
  const backup = await readFile(await download.path());
  await broker.api('DELETE', 'queues/%2F/%3Cb%3Eorders');
  async function restore(buffer) {
    await page.getByLabel('Backup file').setInputFiles({ name: 'b', mimeType: 'application/octet-stream', buffer });
    await ui.press('Restore');
  }
  await restore(backup.subarray(0, -1));
  await expect(ui.panel('Restoring: dry run')).toContainText('nothing was restored: it is cut short');
  await page.setViewportSize({ width: 1280, height: 500 });
  await restore(backup);
  await expect(ui.dialog).toContainText(/add queue '<b>orders'.*<b>orders in vhost \/: 3/);
  await ui.submit('Restore');
  await expect(ui.panel('Restoring').getByText('Definitions: 1 added')).toBeInViewport();
  await expect(ui.rows.getByRole('cell')).toHaveText(['/', '<b>orders', '3', '0']);
  expect(await broker.get('queues/%2F/%3Cb%3Eorders')).toMatchObject({ messages: 3 });

  await broker.api('DELETE', 'queues/%2F/%3Cb%3Eorders');
  await broker.api('DELETE', 'users/leaver');
  await ui.press('Dry run', ui.panel('Restore').first());
  await expect(page.getByText('keeps its access')).toContainText("user 'leaver'");
  await page.getByLabel('Only these queues').fill('absent');
  await restore(backup);
  await expect(ui.panel('Restoring: dry run')).toContainText("the backup has no queue 'absent'");
  await page.getByLabel('Only these queues').fill('<b>orders');
  await restore(backup);
  await ui.submit('Restore');
  await expect(ui.panel('Restoring')).toContainText('Definitions:');
  await expect(ui.rows.getByRole('cell')).toHaveText(['/', '<b>orders', '3', '0']);
});
