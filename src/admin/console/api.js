// The operator API, and the shapes of its answers. Times are milliseconds since 1970.

/**
 * @typedef {{neighbour: string, status: string, offline: boolean, paused: boolean, shut_until: number?, backlog: number,
 *   oldest: number?, last_success: number?, last_error: [number, string]?}} Link
 * @typedef {{id: string, cause: string, since: number, answer: string?}} Stall
 * @typedef {{name: string, depth: number, leased: number, paused: boolean, in_doubt: number, oldest: number?, stall: Stall?}} Queue
 * @typedef {{destination: string, messages: number, obstacle: string?}} Waiting
 * @typedef {{side: string, name: string, open: number, waiting: number}} Sequences
 * @typedef {{node: string, now: number, accepted: number, processed: number, troubles: string[], links: Link[],
 *   queues: Queue[], dead_letters: number, pending_conditions: number, reply_policies: number, waiting: Waiting[],
 *   sequences: Sequences[], archive: {messages: number, bytes: number, index: string[]}?}} Status
 * @typedef {{links: {from: string, to: string, state: string}[], nodes: Record<string, unknown>}} Network
 * @typedef {{backlog: number, stuck_queues: string[], dead_letters: number, disk_free: number?,
 *   certificate_expiry: number?, troubles: string[]}} Report
 * @typedef {{node: string, reachable: boolean, is_shut: boolean, since: number?, note: string?, version: string?,
 *   topology_differs: boolean?, reported: number?, report: Report?}} Member
 * @typedef {{now: number, is_watcher: boolean, nodes: Member[]}} Fleet
 * @typedef {{id: string, sender: string, key: string, age_ms: number, deliveries: number, bytes: number}} Message
 * @typedef {{number: number, id: string, to: string, cause: string, reason: string, at: number, answer: string?}} Letter
 * @typedef {{node: string, answered: boolean, events: [number, string][], waits: string[]}} Stop
 * @typedef {{id: string, stops: Stop[], others: string[], unreachable: string[]}} Journey
 * @typedef {{number: number, id: string, time: string, direction: string, sender: string, to: string, state: string,
 *   reason: string?, index: Record<string, string>, hindrance: string?, envelope?: string, reply?: {envelope?: string}}} Archived
 * @typedef {{path: string, text: string, optional: boolean, state: string, detail: string}} Part
 * @typedef {{id: string, outcome: string, parts: Part[], members: {id: string, outcome: string}[]}} Assessment
 * @typedef {{id: string, requester: string, responders: string, protection: string?, way: string}} ReplyPolicy
 * @typedef {{name: string, messages: number, bytes: number, subscribers: number}} Channel
 * @typedef {Record<string, string | number | null | undefined>} Query
 * @typedef {{query?: Query, before?: number, body?: Blob, seconds?: number}} Options
 */

export class Unauthorised extends Error {}
/** The request may or may not have reached the node. */
export class Unanswered extends Error {}

/** @type {(query: Query) => string} */
export function queryText(query) {
  const given = Object.entries(query).flatMap(([name, value]) => (value || value === 0 ? [[name, String(value)]] : []));
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** @type {(method: "GET" | "POST", path: string[], options: Options) => Promise<Blob>} */
export async function request(method, path, { query = {}, before, body, seconds = 60 }) {
  const headers = new Headers({ Authorization: `Bearer ${sessionStorage.getItem("token")}` });
  if (before !== undefined) headers.set("Waystation-Before", String(before));
  const url = `api/${path.map(encodeURIComponent).join("/")}${queryText(query)}`;
  const exchange = async () => {
    const response = await fetch(url, { method, headers, body, signal: AbortSignal.timeout(seconds * 1000) });
    return { status: response.status, content: await response.blob() };
  };
  const { status, content } = await exchange().catch(() => Promise.reject(new Unanswered("the node did not answer")));
  if (status === 200) return content;
  const fault = new DOMParser().parseFromString(await content.text(), "text/xml");
  const reason = fault.getElementsByTagNameNS("*", "Text")[0]?.textContent ?? `HTTP ${status}`;
  throw status === 401 ? new Unauthorised(reason) : new Error(reason);
}

/** @type {(path: string[], options?: Options) => Promise<any>} */
export const get = async (path, options = {}) => JSON.parse(await (await request("GET", path, options)).text());

/** @type {(path: string[], options?: Options) => Promise<any>} */
export const post = async (path, options = {}) => JSON.parse(await (await request("POST", path, { seconds: 3600, ...options })).text());

/** @type {(error: unknown) => string} */
export const reasonOf = (error) => (error instanceof Error ? error.message : String(error));
