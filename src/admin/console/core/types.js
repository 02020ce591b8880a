// The fields of the API's replies that the console reads.

/** @typedef {Record<string, unknown>} Table */
/** @typedef {{[details: `${string}_details`]: {rate: number} & Sampled | undefined}} Stats */
/** @typedef {{samples?: {sample: number, timestamp: number}[]}} Sampled The newest comes first. */
/** @typedef {{message_stats?: Stats}} Metered */
/** @typedef {{messages: number, messages_ready: number, messages_unacknowledged: number, stale?: boolean}} Depths */
/** @typedef {{vhost: string, name: string}} Named */
/** @typedef {{name: string, tags: string[]}} Caller */

/**
 * @typedef {object} LoginMethods
 * @property {boolean} oauth_enabled
 * @property {boolean} [oauth_disable_basic_auth]
 * @property {Record<string, {id: string, label?: string}>} [oauth_resource_servers]
 */

/**
 * @template Row
 * @typedef {{items: Row[], page: number, page_count: number, filtered_count: number, total_count: number}} Page
 */

/**
 * @typedef {Metered & {
 *   cluster_name: string, node: string, product_version: string, queue_totals: Depths,
 *   object_totals: Record<'connections' | 'channels' | 'exchanges' | 'queues' | 'consumers', number>,
 *   listeners?: {node: string, protocol: string, ip_address: string, port: number}[],
 * }} Overview
 */

/**
 * @typedef {{
 *   kind: string, severity: 'critical' | 'warning' | 'notice', summary: string, remedy: string,
 *   cause?: string, node?: string, vhost: string | null, queue: string | null, exchange: string | null,
 *   consumer?: string, connection?: string,
 * }} Concern
 */

/**
 * @typedef {{
 *   name: string, running: boolean, uptime: number, os_pid: string, processors: number,
 *   mem_used: number, mem_limit: number, mem_alarm: boolean, fd_used: number, fd_total: number,
 *   disk_free: number, disk_free_limit: number, disk_free_alarm: boolean, db_dir?: string, config_files?: string[],
 *   type: 'disc' | 'ram', being_drained: boolean, partitions: string[],
 *   cluster_address?: string, leaders?: number, replicas?: number, lag?: number | null,
 *   protocol_version?: number, offered_protocol_version?: number,
 * }} BrokerNode The last two rows are there in a cluster. A node that is down has no figures of its own.
 */

/** @typedef {{node: string, online: boolean, voter: boolean, caught_up: boolean, lag: number | null}} Replica */

/** @typedef {{stats: Stats, exchange?: Named, queue?: Named}} Flow */

/**
 * @typedef {Named & Metered & Depths & {
 *   type: string, state: string, node: string, durable: boolean, auto_delete: boolean, exclusive: boolean,
 *   arguments: Table, policy: string | null, operator_policy: string | null, effective_policy_definition: Table,
 *   consumers: number, memory: number, message_bytes: number, oldest_message_age: number | null,
 *   messages_delayed: number, messages_parked: number, deduplication_ids: number, duplicates_dropped: number,
 *   messages_overdue: number, messages_dlx: number, messages_dropped: number, messages_dropped_by_reason: Table,
 *   messages_dead_lettered: number, messages_dead_lettered_by_reason: Table, messages_kept: number,
 *   message_bytes_kept: number, rewind_window?: number, effective_arguments: Table, unknown_arguments: string[],
 *   consumer_details?: Consumer[], incoming?: Flow[],
 *   leader?: string | null, term?: number | null, replicas?: Replica[],
 * }} Queue While it is `stale`, it lacks the figures that are unknown.
 */

/**
 * @typedef {Named & Metered & {
 *   type: string, durable: boolean, auto_delete: boolean, internal: boolean, arguments: Table, policy?: string | null,
 *   outgoing?: Flow[], delay_queue?: string, messages_delayed?: number | null, stale?: boolean,
 * }} Exchange
 */

/**
 * @typedef {{
 *   vhost: string, source: string, destination: string, destination_type: 'queue' | 'exchange',
 *   routing_key: string, arguments: Table, properties_key: string,
 * }} Binding
 */

/** @typedef {Omit<Binding, 'properties_key'>} RouteBinding */
/** @typedef {'arrives' | 'repeat' | 'cycle' | 'missing'} Fate */

/**
 * @typedef {{
 *   exchange: string, type: string, summary: string, match_count: number, matches: (RouteBinding & {fate: Fate})[],
 *   near_misses: (RouteBinding & {differences: {text: string}[]})[], alternate: {exchange: string, fate: Fate} | null,
 * }} RouteStep
 */

/** @typedef {{routed: boolean, queues: string[], summary: string, steps: RouteStep[], step_count: number}} Explanation */

/**
 * @typedef {Named & {
 *   user: string, state: string, protocol: string, node: string, connected_at: number, channels: number,
 *   user_provided_name?: string | null, client_properties: Table, auth_mechanism: string, timeout: number,
 *   channel_max: number, frame_max: number, ssl: boolean, ssl_protocol: string | null, ssl_cipher: string | null,
 *   peer_cert_subject: string | null, container_id?: string, exclusive_queues?: {name: string, messages: number}[],
 * }} Connection
 */

/**
 * @typedef {{
 *   channel_number: number, incoming_window: number, remote_incoming_window: number,
 *   outgoing_unsettled_deliveries: number, incoming_links: IncomingLink[], outgoing_links: OutgoingLink[],
 * }} Session
 * @typedef {{handle: number, link_name: string, credit: number}} Link
 * @typedef {Link & {target_address: string | null, snd_settle_mode: string, unconfirmed_messages: number}} IncomingLink
 * @typedef {Link & {
 *   source_address: string, queue_name: string, send_settled: boolean, filter: {name: string, value: Table[string]}[],
 * }} OutgoingLink
 */

/**
 * @typedef {{connection_details: {name: string}, queue: {name: string, vhost: string}}} StreamClient
 * @typedef {StreamClient & {
 *   subscription_id: number, group: string | null, active: boolean, offset: number, offset_lag: number | null,
 *   credits: number, consumed: number,
 * }} StreamReader
 * @typedef {StreamClient & {
 *   publisher_id: number, reference: string, published: number, confirmed: number, errored: number,
 * }} StreamPublisher
 */

/**
 * @typedef {Named & {node: string, type: string, forwarded: number, pending: number}} Mover
 * @typedef {Mover & {id: string, upstream: string, status: string, blocked: boolean, error?: string}} FederationLink
 * @typedef {Mover & {state: string, blocked_status: string, reason?: string} & Partial<
 *   Record<`${'src' | 'dest'}_${'uri' | 'queue' | 'exchange' | 'address'}`, string>
 * >} Shovel
 * @typedef {Named & {value: Table}} Parameter
 */

/**
 * @typedef {Named & Metered & {
 *   user: string, state: string, confirm: boolean, transactional: boolean, consumer_count: number,
 *   prefetch_count: number, messages_unacknowledged: number, messages_unconfirmed: number,
 *   messages_uncommitted: number, connection_details: {name: string}, consumer_details?: Consumer[],
 * }} Channel
 */

/**
 * @typedef {Metered & {
 *   consumer_tag: string, queue: Named, active: boolean, ack_required: boolean, exclusive: boolean,
 *   prefetch_count: number, messages_unacknowledged: number, arguments: Table,
 *   channel_details: {name?: string, connection_name?: string, user?: string},
 * }} Consumer
 */

/**
 * @typedef {Metered & Partial<Depths> & {
 *   name: string, description: string, tags: string[], default_queue_type: string, tracing: boolean,
 *   protected_from_deletion: boolean, accessible: boolean, cluster_state: Record<string, string>,
 *   retained_messages?: number,
 * }} Vhost
 */

/** @typedef {Caller & {password_hash: string, limits: Record<string, number>}} User */
/** @typedef {{user: string, vhost: string, configure: string, write: string, read: string}} Permission */
/** @typedef {{user: string, vhost: string, exchange: string, write: string, read: string}} TopicPermission */
/** @typedef {Named & {pattern: string, 'apply-to': string, priority: number, definition: Table}} Policy */

/**
 * @typedef {{
 *   exchange: string, routing_key: string, redelivered: boolean, properties: Table & {headers?: Table},
 *   payload: string, payload_encoding: 'string' | 'base64', payload_bytes: number,
 *   delivery_count?: number, arrived_at?: string, dead_letter_reason?: string | null, due_at?: string | null,
 *   left_at?: string | null, selection?: string, holder?: Holder | null,
 * }} Message
 * @typedef {{
 *   consumer_tag: string | null, channel: string, connection: string, connection_name: string | null, user: string,
 *   held_for: number | null,
 * }} Holder
 */

/**
 * @typedef {{
 *   exchanges: {name: string, type: string, rate_in: number, rate_out: number}[],
 *   queues: {
 *     name: string, type: string, stale: boolean, messages: number | null, consumers: number | null,
 *     rate_in: number, rate_out: number, dead_letter_exchange: string | null, dead_letter_routing_key: string | null,
 *     dead_end: boolean,
 *   }[],
 *   bindings: {
 *     source: string, destination: string, destination_type: 'queue' | 'exchange',
 *     routing_keys: string[], count: number, rate: number,
 *   }[],
 *   consumers: {queue: string, connection: string, name: string | null, count: number, rate: number}[],
 *   omitted: {exchanges: number, queues: number, consumers: number},
 * }} Topology
 */

/**
 * @typedef {{
 *   event: string, time: number, exchange: string | null, routing_key: string | null, queues: string[],
 *   size: number | null, count: number, consumer: string | null, reason: string | null, body: string | null,
 *   more_queues: number, message_id?: string, node?: string, unreachable?: string[],
 * }} TraceEvent
 */

/**
 * @typedef {{
 *   id: string, time: string, kind: string, node: string, vhost: string | null, name: string | null,
 *   user: string | null, address: string | null, protocol: string | null, messages: number | null,
 *   reason: string | null, details: Table,
 * }} LoggedEvent
 * @typedef {{events: LoggedEvent[], more: boolean, nodes: string[], unreachable: string[]}} EventPage Oldest first.
 */

/**
 * @typedef {{added: number, updated: number, unchanged: number, warnings: string[], changes?: string[]}} Review What an
 *   import has changed or, with `changes`, would change.
 */

export {};
