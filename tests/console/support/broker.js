// The real daemon on free ports, with its HTTP API and AMQP clients.

import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, mkdtemp, readFile, readdir, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect } from '@playwright/test';
import amqp from 'amqplib';

const PROGRAM = process.env.LEVERET ?? fileURLToPath(new URL('../../../target/debug/leveret', import.meta.url));
const LISTENERS = ['--amqp-listen', '127.0.0.1:0', '--http-listen', '127.0.0.1:0', '--metrics-listen', 'off'];
const COOKIE = 'a-cookie-that-is-only-for-tests';

export class Broker {
  #timers = [];
  #connections = [];

  /** @param {string} config */
  static async start(config = '') {
    const broker = new Broker();
    broker.folder = await mkdtemp(join(tmpdir(), 'leveret-'));
    const env = { PATH: process.env.PATH, HOME: broker.folder };
    const [file, data] = [join(broker.folder, 'leveret.toml'), join(broker.folder, 'data')];
    await writeFile(file, config);
    await mkdir(data);
    await writeFile(join(data, 'cookie'), COOKIE, { mode: 0o600 });
    broker.process = spawn(PROGRAM, ['--config', file, '--data-dir', data, ...LISTENERS], { env });
    broker.ended = once(broker.process, 'close');
    const addresses = await Promise.race([listening(broker.process), broker.ended]);
    broker.url = `http://${addresses.HTTP}`;
    broker.amqpUrl = `amqp://${addresses.AMQP}`;
    broker.clusterAddress = addresses['other nodes'];
    return broker;
  }

  async stop() {
    this.#timers.forEach(clearInterval);
    await Promise.allSettled(this.#connections.splice(0).map((connection) => connection.close()));
    this.process.kill();
    this.thaw();
    await this.ended;
    await rm(this.folder, { recursive: true, force: true });
  }

  /** Resolves once all its threads have stopped, which may be well after the signal. */
  async freeze() {
    this.process.kill('SIGSTOP');
    const folder = `/proc/${this.process.pid}/task`;
    const states = async () =>
      Promise.all((await readdir(folder)).map((thread) => readFile(`${folder}/${thread}/status`, 'utf8')));
    await expect(async () => (await states()).forEach((state) => expect(state).toMatch(/^State:\sT/m))).toPass();
  }

  thaw() {
    this.process.kill('SIGCONT');
  }

  /** Declares a queue with these messages. Returns the channel, which can also tell the queue's `depth`. */
  async fill(queue, bodies, options) {
    const channel = await this.channel();
    await channel.assertQueue(queue, options);
    async function put(more, properties) {
      for (const body of more) channel.sendToQueue(queue, Buffer.from(body), properties);
      await channel.waitForConfirms();
    }
    await put(bodies);
    return Object.assign(channel, { put, depth: async () => (await channel.checkQueue(queue)).messageCount });
  }

  /** A request as guest. Returns the reply's JSON, or null for an empty reply or a 404. */
  async api(method, path, body) {
    const headers = { Authorization: `Basic ${btoa('guest:guest')}`, 'Content-Type': 'application/json' };
    const response = await fetch(`${this.url}/api/${path}`, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    if (response.status === 404 && method === 'GET') return null;
    if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${text}`);
    return text ? JSON.parse(text) : null;
  }

  get(path) {
    return this.api('GET', path);
  }

  ctl(...words) {
    return promisify(execFile)(`${PROGRAM}ctl`, ['--data-dir', join(this.folder, 'data'), ...words]);
  }

  /** Its password is its name, and it may do anything in the vhost `/`. */
  async addUser(name, tags) {
    const segment = encodeURIComponent(name);
    await this.api('PUT', `users/${segment}`, { password: name, tags });
    await this.api('PUT', `permissions/%2F/${segment}`, { configure: '.*', write: '.*', read: '.*' });
  }

  /** A confirm channel on a connection of its own. `closed` gives the reason why that ended. */
  async channel(name = 'test', vhost = '/') {
    const url = `${this.amqpUrl}/${encodeURIComponent(vhost)}`;
    const connection = await amqp.connect(url, { clientProperties: { connection_name: name } });
    this.#connections.push(connection);
    const closed = new Promise((resolve) => connection.on('error', resolve).on('close', resolve));
    return Object.assign(await connection.createConfirmChannel(), { closed });
  }

  /** Publishes about 50 messages a second until the broker stops. */
  keepPublishing(channel, exchange, key) {
    this.#timers.push(setInterval(() => channel.publish(exchange, key, Buffer.from('{"order":1}')), 20));
  }

  /** Traffic from the exchange `shop`: a consumer keeps up with the queue `orders`, and nobody reads `audit`. */
  async openShop() {
    const [till, worker] = [await this.channel('till'), await this.channel('worker')];
    await till.assertExchange('shop', 'topic');
    for (const queue of ['orders', 'audit']) {
      await till.assertQueue(queue);
      await till.bindQueue(queue, 'shop', 'order.*');
    }
    await worker.prefetch(25);
    await worker.consume('orders', (message) => message && worker.ack(message), { consumerTag: 'packer' });
    this.keepPublishing(till, 'shop', 'order.new');
    return till;
  }
}

/** The addresses that the log announces, by protocol. The log is read to its end, so that the pipe never fills. */
function listening(daemon) {
  const [addresses, log] = [{}, []];
  return new Promise((resolve, reject) => {
    for (const input of [daemon.stdout, daemon.stderr]) {
      createInterface({ input }).on('line', (line) => {
        log.push(line);
        const [, protocol, address] = /listening for ([\w ]+) address=(\S+)/.exec(line) ?? [];
        addresses[protocol] = address;
        if (addresses.AMQP && addresses.HTTP) resolve(addresses);
      });
    }
    daemon.on('exit', () => reject(new Error(`leveret ended:\n${log.join('\n')}`)));
  });
}
