import { expect, test } from './support/fixtures.js';

test('a deep link opens after the login, and survives a reload but not a logout', async ({ ui, page, broker }) => {
  await broker.api('PUT', 'users/zo%C3%AB', { password: 'pä:ss✓', tags: 'management' });
  await page.goto(`${broker.url}/#/exchanges`);
  await ui.logIn('zoë', 'wrong');
  await expect(page.getByRole('alert')).toContainText(/\w/);
  await ui.logIn('zoë', 'pä:ss✓');
  await expect(ui.title).toHaveText('Exchanges');
  await page.reload();
  await expect(ui.title).toHaveText('Exchanges');
  expect(await page.evaluate(() => document.cookie + JSON.stringify([localStorage, sessionStorage]))).toBe('[{},{}]');
  await ui.press('Log out');
  await expect(ui.title).toHaveText('Log in to leveret');
  await page.reload();
  await expect(ui.title).toHaveText('Log in to leveret');
});

test('a user who is deleted is told so, and no import revives the session', async ({ ui, page, broker }) => {
  await broker.addUser('leaver', 'management');
  await ui.open('queues', 'leaver');
  await ui.press('Live');
  const definitions = await broker.get('definitions');
  await broker.api('DELETE', 'users/leaver');
  await broker.api('POST', 'definitions', definitions);
  await ui.press('Paused');
  await expect(page.getByRole('alert')).toHaveText('Your session has ended: its user was deleted. Log in again.');
});

test('a logout and a login in another tab show in this one', async ({ ui, page, context, broker }) => {
  await broker.addUser('other', 'management');
  await ui.open();
  const second = new ui.constructor(await context.newPage(), broker);
  await second.open();
  await second.press('Log out');
  await expect(page.getByRole('alert')).toContainText('logged out in another tab');
  await second.logIn('other', 'other');
  await expect(page.locator('.sidebar footer .name')).toHaveText('other');
});

test('what a user may not see is called hidden, and gets no all-clear', async ({ ui, page, broker }) => {
  await broker.api('PUT', 'users/watcher', { password: 'watcher', tags: 'monitoring' });
  await broker.fill('jobs', ['m']);
  await ui.open('', 'watcher');
  await expect(ui.panel('Needs attention')).toContainText('no permissions in the vhost "/"');
  await expect(page.locator('.concern.good')).toHaveCount(0);
  await ui.open('queues');
  await expect(page.getByRole('main')).toContainText(/hidden from you.*None that you can see/);
});

test('a frozen broker is not live, and a purge that is cancelled meanwhile does not happen', async ({
  ui,
  page,
  broker,
}) => {
  const jobs = await broker.fill('jobs', ['m']);
  await ui.open('queues/%2F/jobs');
  await ui.press('Purge');
  await expect(ui.dialog).toContainText('will lose 1 message');
  await broker.freeze();
  await ui.press('Purge queue');
  await ui.press('Cancel');
  await expect(page.getByRole('alert')).toContainText(/does not answer\. What is shown is from \d\d:/);
  await expect(ui.button('Stale')).toBeVisible();
  broker.thaw();
  await expect(ui.button('Live')).toBeVisible();
  expect(await jobs.depth()).toBe(1);
});

for (const [tag, extraPages, writesPolicies] of [
  ['management', [], false],
  ['policymaker', [], true],
  ['monitoring', ['Nodes'], false],
  ['administrator', ['Nodes', 'Users', 'Definitions', 'Backup'], true],
]) {
  test(`${tag} is offered its own pages, and the broker refuses none of them`, async ({ ui, page, broker }) => {
    await broker.addUser(tag, tag);
    await broker.openShop();
    await broker.api('PUT', 'operator-policies/%2F/a.(b', { pattern: '^$', definition: { 'max-length': 1 } });
    await ui.open('', tag);
    const failures = [];
    page.on('response', (response) => response.status() >= 400 && failures.push(response.url()));

    const links = page.getByRole('navigation').getByRole('link');
    await expect(links.filter({ hasText: /Nodes|Users|Definitions|Backup/ })).toHaveText(extraPages);
    for (const link of await links.all()) {
      await link.click();
      await expect(ui.title).toHaveText(await link.innerText());
      await expect(page.locator('main :is(table, .empty, .map svg, .prose, .tiles)').first()).toBeVisible();
    }
    await ui.open('vhosts/%2F');
    await expect(ui.panel('Limits')).toContainText('No limit');
    await expect(ui.panel('Details')).toContainText('classic');
    await ui.open('operator-policies/%2F/a.(b');
    await expect(ui.panel('Details')).toContainText('max-length: 1');
    await ui.open('policies');
    await expect(ui.title).toHaveText('Policies');
    await expect(ui.button('New policy')).toHaveCount(Number(writesPolicies));
    expect(failures).toEqual([]);
  });
}

test('a lack of rights is explained, and does not end the session', async ({ ui, page, broker }) => {
  await broker.addUser('reader', 'management');
  await broker.api('PUT', 'permissions/%2F/reader', { configure: '', write: '', read: '.*' });
  await ui.open('users', 'reader');
  await expect(page.getByRole('main')).toContainText('needs the tag "administrator"');
  await ui.open('queues');
  await ui.press('Declare queue');
  await ui.fill({ Name: 'mine' });
  await ui.refused('Declare', /mine.*refused/);
  await ui.press('Cancel');
  await expect(ui.title).toHaveText('Queues');
});

test('a bad address, a missing object and a stopped broker are each explained', async ({ ui, page, broker }) => {
  for (const address of ['nowhere', 'queues/%E0%A4%A', 'queues/a/b/c']) {
    await ui.open(address);
    await expect(ui.title).toHaveText('Not found');
  }
  await ui.open('queues/%2F/gone');
  await expect(page.getByRole('alert')).toContainText("no queue 'gone'");
  await expect(ui.button('Delete')).toBeHidden();
  await ui.open('exchanges');
  await expect(ui.row('amq.topic')).toBeVisible();
  await broker.stop();
  await expect(page.getByRole('alert')).toContainText('The broker cannot be reached.');
});

test('a request that gets no answer ends, and a change is then not said to have failed', async ({
  ui,
  page,
  broker,
}) => {
  await broker.fill('jobs', ['a']);
  await page.clock.install();
  await ui.open('queues/%2F/jobs');
  await ui.press('Purge');
  const held = new Promise((resolve) => page.route('**/contents?*', resolve));
  await ui.press('Purge queue');
  await held;
  await page.clock.fastForward(60_000);
  const alert = ui.dialog.getByRole('alert');
  await expect(alert).toHaveText('The broker has not answered in time. Whether it has carried this out is not known.');

  await broker.freeze();
  await ui.press('Purge queue');
  await expect(alert).toBeHidden();
  await page.clock.fastForward(30_000);
  await expect(alert).toHaveText('The broker has not answered in time.');
  broker.thaw();
});
