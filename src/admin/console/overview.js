// Is it flowing, and if not, why?

import { action, done, pauseButton } from "./actions.js";
import { get, post } from "./api.js";
import { chart } from "./chart.js";
import { address, state, sum } from "./state.js";
import { h } from "./vendor/preact.js";
import { card, clock, count, counted, element, link, messageLink, pagedTable, roughly, someOf } from "./view.js";

/**
 * @import { Fleet, Link, Queue, Status } from "./api.js"
 * @import { Figures, Page } from "./state.js"
 * @import { Child } from "./view.js"
 */

/** The node lists no more than this many. */
const MOST_QUEUES = 1000;
/** The states of a link, the most urgent first. */
const TONES = { down: "bad", paused: "warn", shut: "quiet", offline: "quiet", up: "good" };

/** @type {(figures: Figures, fleet: Fleet) => string[]} */
function problems({ status, network }, fleet) {
  /** @type {(names: string[], noun: string, what: string) => string[]} */
  const line = (names, noun, what) => (names.length ? [`${counted(names.length, noun)} ${what}: ${someOf(names)}`] : []);
  /** @type {(state: string) => string[]} */
  const links = (state) => network.links.filter((it) => it.state === state).map((it) => `${it.from} > ${it.to}`);
  /** @type {(isMeant: (queue: Queue) => unknown) => string[]} */
  const queues = (isMeant) => status.queues.filter(isMeant).map((it) => it.name);
  /** @type {(isMeant: (member: import("./api.js").Member) => unknown) => string[]} */
  const others = (isMeant) => fleet.nodes.filter((it) => it.node !== status.node && isMeant(it)).map((it) => it.node);
  const isUnexplained = links("down").length + links("paused").length === 0;
  return [
    ...line(links("down"), "link", "down"),
    ...line(links("paused"), "link", "paused"),
    ...line(others((it) => isUnexplained && !it.reachable && !it.is_shut), "node", "silent"),
    ...line(queues((it) => it.stall && !it.paused), "queue", "stuck"),
    ...line(queues((it) => it.paused), "queue", "paused"),
    ...line(status.waiting.map((it) => it.destination).filter((node) => !Object.hasOwn(network.nodes, node)), "destination", "not in the topology"),
    ...line(others(({ report }) => report && report.stuck_queues.length + report.troubles.length), "node", "last reported trouble"),
    ...status.troubles,
  ];
}

/** @type {(figures: Figures, fleet: Fleet) => Child} */
function summary(figures, fleet) {
  const [{ status, network }, found] = [figures, problems(figures, fleet)];
  /** @type {(value: string, label: Child, tone?: string) => Child} */
  const tile = (value, label, tone = "") => element("div", element(`b.${tone}`, value), label);
  const idle = ["shut", "offline", "unknown"].flatMap((state) => {
    const links = network.links.filter((it) => it.state === state).length;
    return links ? [`${counted(links, "link")} ${state}`] : [];
  });
  const headline = state.failure
    ? tile("Not known", "the node is not answering", "bad")
    : found.length
      ? tile("Needs attention", found[0], "bad")
      : tile("Flowing", idle.length ? `but for ${idle.join(", ")}` : "every link, and this node's queues", "good");
  const tiles = [
    tile(count(sum(status.queues.map((it) => it.depth))), "in queues"),
    tile(count(sum(status.waiting.map((it) => it.messages))), "for other nodes"),
    tile(count(status.dead_letters), link(address("dead-letters"), "dead letters"), status.dead_letters ? "warn" : ""),
  ];
  return element("section", element("div.tiles", h("div", { role: "status", id: "headline" }, headline), ...tiles), found.slice(1).map((text) => element("p.bad", text)));
}

/** @type {(link: Link) => keyof typeof TONES} */
const stateOf = (link) => (link.offline ? "offline" : link.paused ? "paused" : link.status === "up" ? "up" : link.shut_until ? "shut" : "down");

/** @type {(status: Status, time: number?) => string} */
const since = (status, time) => (time === null ? "" : roughly(status.now - time));

/** @type {(figures: Figures) => Child} */
function links({ status, network }) {
  /** @type {(link: Link) => number} */
  const rank = (link) => Object.keys(TONES).indexOf(stateOf(link));
  const rows = status.links.toSorted((a, b) => rank(a) - rank(b)).map((link) => {
    const [{ neighbour, last_error, last_success, shut_until }, state] = [link, stateOf(link)];
    const error = last_error && element(state === "down" ? "span" : "span.quiet", `${since(status, last_error[0])} ago: ${last_error[1]}`);
    const note = state === "shut" && shut_until ? `opens in ${roughly(shut_until - status.now)}, at ${clock(shut_until)} UTC` : error;
    const canOpen = state === "shut" && network.links.some((it) => it.from === status.node && it.to === neighbour);
    const open = () => post(["links", neighbour, "open", "1h"]).then(() => done(`The link to ${neighbour} ignores its hours for an hour.`));
    const tools = [canOpen && action("Open for an hour", open), !link.offline && pauseButton("link", neighbour, link.paused)];
    const success = last_success !== null && `${since(status, last_success)} ago`;
    return { key: neighbour, cells: [neighbour, element(`b.${TONES[state]}`, state), count(link.backlog), since(status, link.oldest), success, note, tools] };
  });
  const retry = action("Retry now", () => post(["retry"]).then(() => done("Every link and push is being tried again.")));
  return card("This node's links", retry, pagedTable("links", ["neighbour", "state", "backlog", "oldest", "last success", "note", ""], rows, "This node has no links."));
}

/** @type {(status: Status) => Child} */
function queues(status) {
  /** @type {(queue: Queue) => number} */
  const rank = (queue) => (queue.stall || queue.paused || queue.in_doubt ? 0 : 1);
  const rows = status.queues.toSorted((a, b) => rank(a) - rank(b)).map(({ name, depth, leased, oldest, paused, in_doubt, stall }) => {
    const held = paused ? "paused" : in_doubt > 0 && `${count(in_doubt)} in doubt after a restore`;
    const trouble = held ? element("b.warn", held) : stall && element("span.bad", `stuck for ${since(status, stall.since)} on `, messageLink(stall.id), `: ${stall.cause}`);
    return { key: name, cells: [link(address("queue", name), name), count(depth), count(leased), since(status, oldest), trouble, pauseButton("queue", name, paused)] };
  });
  const title = rows.length < MOST_QUEUES ? "Queues" : `The ${count(MOST_QUEUES)} deepest queues`;
  return card(title, null, pagedTable("queues", ["name", "depth", "held", "oldest", "trouble", ""], rows, "This node has no queues."));
}

/** @type {(status: Status) => Child} */
function waiting({ waiting }) {
  const rows = waiting.flatMap(({ destination, messages, obstacle }) => (obstacle ? [{ key: destination, cells: [destination, count(messages), obstacle] }] : []));
  return rows.length > 0 && card("Messages that cannot get there now", null, pagedTable("waiting", ["destination", "messages", "why"], rows, ""));
}

/** @type {(status: Status) => Child} */
function sequences({ sequences }) {
  const rows = sequences.map(({ side, name, open, waiting }) => ({ key: `${side} ${name}`, cells: [`${side} ${name}`, count(open), count(waiting)] }));
  return rows.length > 0 && card("WS-ReliableMessaging", null, pagedTable("sequences", ["at", "open sequences", "messages that wait"], rows, ""));
}

/** @type {(figures: Figures) => Child} */
function charts({ status, at }) {
  const [{ history }, now] = [state, status.now + Date.now() - at];
  /** @type {(name: "queued" | "outgoing") => import("./chart.js").Point[]} */
  const level = (name) => history.map((it) => [it.now, it[name]]);
  /** @type {(name: "accepted" | "processed") => import("./chart.js").Point[]} */
  const rate = (name) => history.slice(1).map((it, at) => [it.now, (1000 * Math.max(0, it[name] - history[at][name])) / (it.now - history[at].now)]);
  return [
    chart("Depth", now, [["in queues", level("queued")], ["for other nodes", level("outgoing")]]),
    chart("Messages a second", now, [["accepted", rate("accepted")], ["processed", rate("processed")]]),
  ];
}

/** @type {Page<[string, Fleet]>} */
export const overview = {
  isLive: true,
  load: () => Promise.all([get(["graph"]), get(["fleet", "stored"])]),
  view: ([graph, fleet], _, figures) => [
    summary(figures, fleet),
    // The node writes this drawing itself, and escapes each name in it.
    card("Network", link(address("fleet"), "Every node"), h("div", { class: "graph", dangerouslySetInnerHTML: { __html: graph } })),
    charts(figures),
    queues(figures.status),
    waiting(figures.status),
    links(figures),
    sequences(figures.status),
  ],
};
