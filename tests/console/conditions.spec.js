// The console under harder conditions: a deep queue, an alarm, TLS and a proxy.

import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { createServer, request } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { Broker } from './support/broker.js';
import { expect, test } from './support/fixtures.js';

const SELF_SIGNED = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1';

const contains = `${'ab'.repeat(20)}!`;

/** A request works for a second, so the queue grows until this machine needs more for it. */
async function deepQueue(broker, first) {
  const [deep, fans] = [await broker.fill('deep', first), await broker.channel()];
  const trial = () => broker.api('POST', 'queues/%2F/deep/delete-messages', { contains, dry_run: true });
  for (let report = await trial(); !report.cursor || report.seen > report.total / 3; report = await trial()) {
    for (let count = Math.max(report.total, 1000); count > 0; count--)
      fans.sendToQueue('deep', Buffer.from('ab'.repeat(1000)));
    await fans.waitForConfirms();
  }
  return deep;
}

test('a queue that takes several requests is gone through to its end', async ({ ui, page, broker }) => {
  const deep = await deepQueue(broker, []);
  await deep.put([contains]);
  const depth = await deep.depth();
  await ui.open('queues/%2F/deep');
  await ui.press('Delete messages');
  const progress = expect(page.locator('.progress').first()).toContainText('Looked at');
  await ui.asked('Count', '1 message will leave', { 'Body contains': contains });
  await progress;
  await ui.submit('Delete messages');
  expect(await deep.depth()).toBe(depth - 1);
});

test('a deletion that is stopped, or whose broker dies, says how far it has come', async ({ ui, page, broker }) => {
  const deep = await deepQueue(broker, [contains]);
  await deep.put([contains]);
  const depth = await deep.depth();
  const isReal = (route) => !route.request().postDataJSON().dry_run;
  let hold;
  await page.route('**/delete-messages', (route) => (isReal(route) ? hold(route) : route.continue()));
  const nextStep = () => new Promise((resolve) => (hold = resolve));

  await ui.open('queues/%2F/deep');
  await ui.press('Delete messages');
  await ui.asked('Count', '2 messages will leave', { 'Body contains': contains });
  let step = nextStep();
  await ui.press('Delete messages', ui.dialog);
  await ui.press('Stop', ui.dialog);
  await (await step).continue();
  await expect(ui.toasts.locator('.warning')).toContainText('Stopped. 1 message deleted.');
  expect(await deep.depth()).toBe(depth - 1);

  await ui.press('Delete messages');
  await ui.asked('Count', 'messages will leave');
  step = nextStep();
  await ui.press('Delete messages', ui.dialog);
  const first = await step;
  step = nextStep();
  // Without a filter a fast machine is through in one request, so the console is told that there is more.
  const report = await (await first.fetch()).json();
  await first.fulfill({ json: { ...report, cursor: report.cursor ?? 'more' } });
  const second = await step;
  deep.on('error', () => {});
  broker.process.kill('SIGKILL');
  await broker.ended;
  await second.continue();
  await expect(ui.dialog.getByRole('alert')).toContainText(
    /is not known\. At least [\d,]+ messages had been dealt with/,
  );
});

test('publishing under an alarm says why it fails, and works once that is over', async ({ ui, broker }) => {
  const jobs = await broker.fill('jobs', []);
  await broker.ctl('set_disk_free_limit', '1000000GB');
  await ui.open('queues/%2F/jobs');
  await ui.press('Publish');
  await ui.refused('Publish', /publishers are blocked.*disk/);
  await broker.ctl('set_disk_free_limit', '1MB');
  await ui.refused('Publish', '1 message published');
  expect(await jobs.depth()).toBe(1);
});

/** Logs in at the `url` of the console, changes something, and follows a trace. */
async function work(ui, broker, url) {
  await broker.addUser('ann', 'administrator');
  const jobs = await broker.fill('jobs', ['a']);
  ui.url = url;
  await ui.open('queues/%2F/jobs', 'ann');
  await ui.press('Purge');
  await ui.submit('Purge queue');
  expect(await jobs.depth()).toBe(0);
  await ui.page.reload();
  await ui.page.getByRole('main').getByRole('link', { name: 'Trace' }).click();
  await expect(ui.page.getByText('watching', { exact: true })).toBeVisible();
  await jobs.put(['traced']);
  await expect(ui.row('traced')).toBeVisible();
  expect(ui.page.url()).toContain(`${url}/#/trace`);
}

const secure = test.extend({
  ignoreHTTPSErrors: true,
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
  broker: async ({}, use) => {
    const cwd = await mkdtemp(join(tmpdir(), 'leveret-'));
    await promisify(execFile)('openssl', `${SELF_SIGNED} -days 5 -out cert.pem -keyout key.pem`.split(' '), { cwd });
    const broker = await Broker.start(
      `http.tls_listen = '127.0.0.1:0'\ntls = { certificate = '${cwd}/cert.pem', key = '${cwd}/key.pem' }`,
    );
    await use(broker);
    await broker.stop();
    await rm(cwd, { recursive: true });
  },
  otherOrigin: async ({ broker }, use) => {
    const { listeners } = await broker.get('overview');
    await use(`https://127.0.0.1:${listeners.find(({ protocol }) => protocol === 'https').port}`);
  },
});

secure('it works over TLS, and warns of a certificate that expires', async ({ ui, broker, context, otherOrigin }) => {
  await work(ui, broker, otherOrigin);
  expect(await context.cookies()).toMatchObject([{ secure: true, httpOnly: true }]);
  await ui.open();
  await expect(ui.panel('Needs attention')).toContainText("The node's certificate expires");
});

const proxied = test.extend({
  // Serves the broker below /tools/mq/, and nothing else.
  otherOrigin: async ({ broker }, use) => {
    const proxy = createServer((asked, reply) => {
      const [, path] = /^\/tools\/mq(\/.*)/.exec(asked.url) ?? [];
      if (!path) return reply.writeHead(404).end();
      const options = { method: asked.method, headers: { ...asked.headers, 'x-forwarded-for': '127.0.0.1' } };
      const onward = request(broker.url + path, options, (answer) =>
        answer.pipe(reply.writeHead(answer.statusCode, answer.headers)),
      );
      asked.pipe(onward.on('error', () => reply.destroy()));
      reply.on('close', () => onward.destroy());
    });
    await once(proxy.listen(0, '127.0.0.1'), 'listening');
    await use(`http://127.0.0.1:${proxy.address().port}`);
    proxy.close().closeAllConnections();
  },
});

proxied('it works behind a proxy with a path prefix', ({ ui, broker, otherOrigin }) =>
  work(ui, broker, `${otherOrigin}/tools/mq`),
);
