// One message's journey and content, and the front of one queue.

import { letterButtons, mendingButtons, repairButtons } from "./actions.js";
import { get } from "./api.js";
import { redeliverButton } from "./archive.js";
import { card, count, element, messageLink, roughly, size, someOf, table } from "./view.js";

/**
 * @import { Archived, Journey, Letter, Message } from "./api.js"
 * @import { Page } from "./state.js"
 * @import { Child } from "./view.js"
 * @typedef {{journey: Journey, envelopes: string[]?, letters: Letter[], archived: Archived?}} Found
 */

const MOST_PEEKED = 50;
const MOST_LETTERS = 20;
const LAYERS = ["Store-and-forward envelope", "Transfer envelope", "Application envelope"];

/** @type {(journey: Journey) => Child} */
function stops({ stops }) {
  const rows = stops.flatMap(({ node, answered, events, waits }) => [
    ...events.map(([at, event]) => [node, new Date(at).toISOString().replace("T", " "), event]),
    ...waits.map((wait) => [node, "now", element("b.warn", `waits ${wait}`)]),
    ...(answered ? [] : [[node, "", element("span.bad", "did not answer")]]),
  ]);
  return table(["node", "time", "what"], rows.map((cells, key) => ({ key, cells })), "It was not found: no node that was asked remembers it.");
}

/** @type {(letter: Letter) => Child} */
function letterCard(letter) {
  const answer = letter.answer ? [element("h3", "The service's answer"), element("pre", letter.answer)] : element("p.quiet", "No answer from a service is stored.");
  return card(`A dead letter for ${letter.to}`, [letterButtons(letter), mendingButtons(letter)], element("p", element("b.bad", letter.cause), `: ${letter.reason}`), answer);
}

/** @type {Page<Found>} */
export const message = {
  isLive: false,
  async load({ subject }, status) {
    /** @type {Journey} */
    const journey = await get(["trace"], { query: { id: subject } });
    const { id } = journey;
    /** @type {[string[] | null, Letter[], Archived[]]} */
    const [envelopes, listed, entries] = await Promise.all([
      get(["envelopes", id]),
      get(["dead-letters"], { query: { id, max: MOST_LETTERS } }),
      status.archive ? get(["archive"], { query: { id } }) : [],
    ]);
    const letters = await Promise.all(listed.map(({ number }) => get(["dead-letters", id], { query: { after: number - 1 } })));
    return { journey, envelopes, letters, archived: entries.length ? await get(["archive", id]) : null };
  },
  view({ journey, envelopes, letters, archived }, _, { status }) {
    const { id, others, unreachable } = journey;
    const waits = journey.stops.find((stop) => stop.node === status.node)?.waits ?? [];
    return [
      card(
        ["The journey of ", element("code", id)],
        waits.length > 0 && letters.length === 0 && repairButtons(id),
        stops(journey),
        unreachable.length > 0 && element("p.warn", `Its origin was not found, and these could not be asked: ${someOf(unreachable)}`),
        others.length > 0 && element("p.choices", "Later messages with the same value:", others.map(messageLink)),
      ),
      letters.map(letterCard),
      archived && card(`In the archive: ${archived.state}`, redeliverButton(archived), archived.reason && element("p.warn", archived.reason), element("pre", archived.envelope), archived.reply && [element("h3", "Its reply"), element("pre", archived.reply.envelope)]),
      envelopes?.map((text, layer) => card(LAYERS[layer], null, element("pre", text))).reverse(),
    ];
  },
};

/** @type {Page<Message[]>} */
export const queue = {
  isLive: true,
  load: ({ subject }) => get(["queues", subject], { query: { max: MOST_PEEKED } }),
  view(messages, { subject }, { status }) {
    const rows = messages.map(({ id, sender, key, age_ms, deliveries, bytes }) => ({
      key: id,
      cells: [messageLink(id), sender, key, roughly(age_ms), deliveries, size(bytes), repairButtons(id, subject)],
    }));
    const { depth = 0, stall = null } = status.queues.find((it) => it.name === subject) ?? {};
    return card(
      `The front of ${subject}`,
      null,
      stall && element("p.bad", "It is stuck on ", messageLink(stall.id), `: ${stall.cause}`, stall.answer && ` (${stall.answer})`),
      table(["message", "sender", "key", "age", "deliveries", "size", ""], rows, depth ? "Every message is being delivered just now." : "The queue is empty."),
      depth > rows.length && element("p.quiet", `${rows.length} of ${count(depth)} are shown.`),
    );
  },
};
