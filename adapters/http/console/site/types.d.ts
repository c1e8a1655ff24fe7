// What the pages share, and the fields of the API's answers that they read.

type View = import("preact").ComponentChildren;
type Values = import("./ui/form.js").Values;
type InputOf = Event & { currentTarget: HTMLInputElement };
type Query = Record<string, string | number | boolean | null | undefined>;
type Table = Record<string, unknown>;
type Tone = "good" | "warn" | "bad";
type Tag = "administrator" | "monitoring" | "policymaker";
type Live<T> = { data?: T; error?: Error & { status?: number } };
type Rights = { configure?: boolean; write?: boolean; read?: boolean };
type Impact = { effects: string[]; destroys?: boolean; version?: string; version_for_any_count?: string };

interface Column<R> {
  title: View;
  cell: (row: R) => View;
  /** The field that the broker sorts by. */
  sort?: string;
  kind?: "number" | "tools" | "tick" | "fill" | "whole" | "wide-only";
}

interface Paged<R> {
  items: R[];
  page: number;
  page_count: number;
  item_count: number;
  filtered_count: number;
  total_count: number;
}

type Rate = { rate: number; samples?: { sample: number; timestamp: number }[] };
type StatName = "publish" | "unroutable" | "deliver_get" | "redeliver" | "ack";
type MessageStats = { [F in StatName]?: number } & { [F in StatName as `${F}_details`]?: Rate };
type Named = { vhost: string; name: string };
type DepthName = "messages" | "messages_ready" | "messages_unacknowledged" | "messages_dlx" | "messages_retrying";
type Depths = Record<DepthName, number> & { messages_in_streams?: number } & {
  [F in DepthName | "messages_in_streams" as `${F}_details`]?: Rate;
};
type ClientOf = { name: string; client_name: string | null; user: string; protocol: string };
type Holder = { connection: ClientOf | null; consumer_tag: string | null; messages: number; since: number };
type Place = { name: string; type: string };
type Receipt = { routed: boolean } & Record<"queued" | "delayed" | "duplicate" | "refused" | "unknown", Place[]>;
type Session = Named & {
  queue: string;
  connected: boolean;
  subscriptions: string[];
  messages: number;
  expires_ms: number | null;
};
type RetainedMessage = Payload & { topic: string; version: string; expires_at: number | null };
type Listener = { protocol: string; ip_address: string; port: number };
type User = { name: string; tags: string[]; password_hash?: string; hashing_algorithm?: string };
type Permission = { user: string; vhost: string } & Record<string, string>;
type Policy = Named & { pattern: string; "apply-to": string; priority: number; definition: Table };
type Parameter = Named & { value: Table };

interface Totals {
  node: string;
  cluster_name: string;
  product_version: string;
  queue_totals: Depths;
  object_totals: Record<"connections" | "channels" | "consumers" | "queues", number>;
  message_stats: MessageStats;
  listeners: Listener[];
}

interface BrokerNode {
  name: string;
  running: boolean;
  uptime?: number;
  processors?: number;
  connections?: number;
  mem_used?: number;
  mem_limit?: number;
  mem_alarm?: boolean;
  mem_budget?: Record<string, number>;
  fd_used?: number;
  fd_total?: number;
  disk_free?: number;
  disk_free_limit?: number;
  disk_free_alarm?: boolean;
}

interface Vhost extends Depths {
  name: string;
  description: string;
  default_queue_type: string;
  protected_from_deletion: boolean;
  message_stats?: MessageStats;
}

interface Queue extends Named, Depths {
  type: string;
  state: string;
  activity: string;
  waiting_for: string | null;
  held_back_ms?: Record<string, number>;
  fair_key?: string;
  tenants?: number;
  messages_unindexed?: number;
  rate_limit?: number;
  max_unacked?: number;
  rate_limit_per_key?: number;
  max_unacked_per_key?: number;
  fault?: string;
  dead_letter_exchange?: string;
  dead_letter_routing_key?: string | null;
  dead_letter_problem?: string;
  worst_lag_details?: Rate;
  messages_damaged: number;
  durable: boolean;
  auto_delete: boolean;
  exclusive: boolean;
  arguments: Table;
  policy: string | null;
  operator_policy: string | null;
  effective_policy_definition: Table;
  consumers: number;
  consumer_details: Consumer[];
  message_bytes: number;
  oldest_message_at: number | null;
  message_stats?: MessageStats;
  leader?: string;
  members?: string[];
  online?: string[];
}

interface Tenant {
  name: string | null;
  messages: number;
  messages_unacknowledged: number;
  held_by: string | null;
}

interface Exchange extends Named {
  type: string;
  durable: boolean;
  auto_delete: boolean;
  internal: boolean;
  arguments: Table;
  policy?: string;
  alternate_exchange?: string;
  messages_delayed?: number;
}

interface Binding {
  vhost: string;
  source: string;
  destination: string;
  destination_type: string;
  routing_key: string;
  arguments: Table;
  properties_key: string;
}

interface Connection extends Named {
  user: string;
  node: string;
  state: string;
  protocol: string;
  ssl: boolean;
  user_provided_name?: string;
  client_properties: Table;
  connected_at: number;
  timeout: number;
  recv_oct: number;
  send_oct: number;
  recv_oct_details: Rate;
  send_oct_details: Rate;
}

type StreamPublisher = { queue: Named; reference: string };
type StreamConsumer = { queue: Named; active: boolean; properties: Record<string, string> };

interface Channel extends Named {
  number: number;
  node: string;
  user: string;
  state: string;
  confirm: boolean;
  transactional: boolean;
  prefetch_count: number;
  messages_unacknowledged: number;
  messages_unconfirmed: number;
  messages_uncommitted: number;
  message_stats?: MessageStats;
  connection_details: { name: string };
  consumer_details: Consumer[];
}

interface Consumer {
  consumer_tag: string;
  queue: Named;
  channel_details: ClientOf & { connection_name: string };
  messages_unacknowledged: number;
  active: boolean;
  ack_required: boolean;
  prefetch_count: number;
  arguments: Table;
}

type Payload = { payload: string; payload_encoding: "string" | "base64"; payload_bytes: number };
type Death = { queue: string; reason: string; count: number; time: number; exchange: string; routing_keys: string[] };

interface Message extends Payload {
  position: string;
  offset: number;
  state: string;
  arrived_at: number;
  expires_at?: number | null;
  due_at?: number;
  attempts?: number;
  exchange?: string;
  routing_key?: string;
  properties: Table & { message_id?: string; headers?: Table };
  death?: Death | null;
  dead_letter?: { topic: string; group: string } | null;
  holder?: Holder;
  tag?: string | null;
  keys?: string[];
  as_of?: string;
}

type MessagePage = { messages: Message[]; next: string | null; scanned: number; as_of?: string };

interface Explanation {
  refusal: string | null;
  queues: string[];
  warnings: { queue: string; reason: string }[];
  steps: {
    exchange: string;
    type: string;
    note: string | null;
    alternate: string | null;
    bindings_omitted: number;
    bindings: BindingMatch[];
  }[];
}

type BindingMatch = Omit<Binding, "vhost" | "source" | "properties_key"> & { matched: boolean; reason: string };
type Trace = Named & { user: string; queue: string | null; pattern: string | null; ends_at: number };

interface TraceEvent extends Partial<Payload> {
  time: number;
  queue: string;
  position: string | null;
  group: string | null;
  event: string;
  detail: string | null;
  routing_key?: string;
  message_id?: string | null;
}

interface Topic extends Named {
  state: string;
  messages: number;
  bytes: number;
  first_offset: number;
  next_offset: number;
  delayed: number;
  half: number;
  retention_ms: number | null;
  max_bytes: number | null;
  flush: string;
  partitions: number;
  partitioned: boolean;
  groups: Group[];
}

interface Partition {
  partition: number;
  first_offset: number;
  next_offset: number;
  last_arrived_at: number | null;
  lag: number | null;
  owner: ClientOf | null;
}

interface Group extends Named {
  state: string;
  topic: string;
  offset: number;
  lag: number;
  pending: number;
  unread: number;
  default_retries: boolean;
  consumers: number;
  filter: string | null;
  max_attempts: number | null;
  retry_delays_ms: number[] | null;
  dead_letter_topic: string | null;
}

interface Shovel extends Named {
  node: string;
  retrying: boolean;
  state: string;
  reason: string | null;
  src_uri: string;
  src_queue: string | null;
  src_exchange: string | null;
  dest_uri: string;
  dest_queue: string | null;
  dest_exchange: string | null;
}

interface Bridge extends Named {
  node: string;
  retrying: boolean;
  state: string;
  reason: string | null;
  uri: string;
  queue: string;
}

interface FederationLink {
  vhost: string;
  id: string;
  node: string;
  retrying: boolean;
  upstream: string;
  uri: string;
  exchange?: string;
  queue?: string;
  status: string;
  error: string | null;
}

type ClusterNode = { id: number; name: string; address: string; running: boolean };
type ClusterState = { node: number | null; nodes: ClusterNode[]; groups: RaftGroup[] };

interface RaftGroup {
  shard: number | null;
  leader: number | null;
  term: number;
  committed: number;
  members: number[];
  state: string;
  learners: number[];
  behind: number[];
  online: number[];
}
