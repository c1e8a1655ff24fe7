// The console's sections: their place in the menu, their key, and what their routes show.

import { Channel, Channels } from "../pages/channels.js";
import { Cluster } from "../pages/cluster.js";
import { Connection, Connections } from "../pages/connections.js";
import { Definitions } from "../pages/definitions.js";
import { Exchange, Exchanges } from "../pages/exchanges.js";
import { Group, Groups } from "../pages/groups.js";
import { Links } from "../pages/links.js";
import { Overview } from "../pages/overview.js";
import { Policies } from "../pages/policies.js";
import { Publish } from "../pages/publish.js";
import { Queue } from "../pages/queue.js";
import { Queues } from "../pages/queues.js";
import { Retained } from "../pages/retained.js";
import { Routing } from "../pages/routing.js";
import { Sessions } from "../pages/sessions.js";
import { Topic, Topics } from "../pages/topics.js";
import { Trace, Traces } from "../pages/traces.js";
import { User, Users } from "../pages/users.js";
import { Vhost, Vhosts } from "../pages/vhosts.js";
import { hasTag } from "../lib/session.js";

/**
 * @typedef {object} Section
 * @property {string} route
 * @property {string} title
 * @property {string} icon
 * @property {string} key pressed after g
 * @property {() => View} page
 * @property {(props: {names: string[]}) => View} [detail] for a route that goes on
 * @property {number} [names] how many segments name the thing that `detail` shows, if the first is its vhost
 * @property {boolean} [hasOneVhost] the page cannot show all vhosts at once
 * @property {Tag | Tag[]} [needs] one of these
 */

/** @type {[string, Section[]][]} */
// prettier-ignore
const GROUPS = [
  ["", [
    { route: "", title: "Overview", icon: "gauge", key: "o", page: Overview },
  ]],
  ["Messages", [
    { route: "queues", title: "Queues", icon: "inbox", key: "q", page: Queues, detail: Queue, names: 2 },
    { route: "topics", title: "Topics", icon: "layers", key: "t", page: Topics, detail: Topic, names: 2 },
    { route: "groups", title: "Groups", icon: "radio-tower", key: "s", page: Groups, detail: Group, names: 3 },
    { route: "exchanges", title: "Exchanges", icon: "split", key: "e", page: Exchanges, detail: Exchange, names: 2 },
    { route: "routing", title: "Routing", icon: "workflow", key: "r", page: Routing, hasOneVhost: true },
    { route: "publish", title: "Publish", icon: "send", key: "m", page: Publish, hasOneVhost: true },
    { route: "traces", title: "Traces", icon: "activity", key: "a", page: Traces, detail: Trace, names: 2 },
  ]],
  ["Clients", [
    { route: "connections", title: "Connections", icon: "cable", key: "c", page: Connections, detail: Connection },
    { route: "channels", title: "Channels", icon: "arrow-right-left", key: "h", page: Channels, detail: Channel },
  ]],
  ["MQTT", [
    { route: "sessions", title: "Sessions", icon: "clock", key: "i", page: Sessions },
    { route: "retained", title: "Retained", icon: "archive", key: "b", page: Retained, hasOneVhost: true },
  ]],
  ["Broker", [
    { route: "users", title: "Users", icon: "users", key: "u", page: Users, detail: User, needs: "administrator" },
    { route: "vhosts", title: "Vhosts", icon: "folder-tree", key: "v", page: Vhosts, detail: Vhost, needs: "administrator" },
    { route: "policies", title: "Policies", icon: "scroll-text", key: "p", page: Policies },
    { route: "cluster", title: "Cluster", icon: "server", key: "n", page: Cluster, needs: "monitoring" },
    { route: "links", title: "Links", icon: "waypoints", key: "l", page: Links, needs: ["monitoring", "policymaker"] },
    { route: "definitions", title: "Definitions", icon: "file-braces", key: "d", page: Definitions, needs: "administrator" },
  ]],
];

/** The sections that this user's tags allow. */
export const groups = () =>
  GROUPS.map(([title, all]) => ({ title, sections: all.filter(({ needs }) => !needs || [needs].flat().some(hasTag)) }));

export const sections = () => groups().flatMap((group) => group.sections);
