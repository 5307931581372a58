// Small pieces that the views share.

import { h } from "./dom.js";
import { MOST_ROWS, ROWS, adjust, here, link, place } from "./state.js";

const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];

export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");

export function span(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? UNITS.at(-1);
  return `${Math.floor(seconds / size)} ${unit}`;
}

export function when(time) {
  const moment = new Date(time);
  const ahead = (moment - Date.now()) / 1000;
  const text = Math.abs(ahead) < 1 ? "now" : ahead > 0 ? `in ${span(ahead)}` : `${span(-ahead)} ago`;
  return h("time", { datetime: time, title: moment.toString() }, text);
}

export const badge = (status, text = words(status)) => h("span.badge", { "data-status": status }, text);
export const agent = (name) => h("bdi.agent", null, name);
export const byline = (author, time) => h("span.byline", null, author && [agent(author), " · "], when(time));
export const empty = (text) => h("p.empty", null, text);
export const problem = (text) => text && h("pre.problem", null, text);

export const taskLink = (id, text = id) => h("a", { href: here({ task: id }) }, text);
export const runLink = (id) => h("a", { href: link({ view: "runs", name: id }) }, id);
export const caseLink = (name) => h("a", { href: link({ view: "cases", name }) }, name);

export function value({ text, type, clipped }, { typed = false } = {}) {
  const note = [(typed || !["str", "dict", "list"].includes(type)) && type, clipped && "only the start is shown"].filter(Boolean);
  return h("div.value", null,
    h("pre", { class: type === "str" ? "prose" : null }, text),
    note.length > 0 && h("span.type", null, note.join(" · ")));
}

/** Says what a list leaves out, and offers it. */
export function more({ items, total }) {
  const { limit } = place();
  const rest = number(total - items.length);
  if (total <= items.length) return null;
  if (limit >= MOST_ROWS) return h("p.more", null, `${rest} more are not shown.`);
  const onclick = () => adjust({ limit: Math.min(MOST_ROWS, limit * 3) });
  return h("button.more", { type: "button", onclick }, `Show more (${rest} left)`);
}

export function section(title, page, ...content) {
  return page.total > 0 && h("section", { key: title, "aria-label": title },
    h("h3", null, title, h("span.count", null, number(page.total))), content, more(page));
}

export function search(label) {
  const oninput = (event) => adjust({ search: event.target.value, limit: ROWS });
  return h("input.search", { type: "search", placeholder: label, "aria-label": label, value: place().search, oninput });
}

export function details(pairs) {
  const given = Object.entries(pairs).filter(([, content]) => content);
  return h("dl", null, given.map(([key, content]) => [h("dt", { key }, key), h("dd", { key }, content)]));
}

export function table(headings, rows) {
  return h("table.panel", null,
    h("thead", null, h("tr", null, headings.map((heading) => h("th", null, heading)))),
    h("tbody", null, rows.map(([key, ...cells]) => h("tr", { key }, cells.map((cell) => h("td", null, cell))))));
}

/** A list to choose from, beside what is chosen. `rows` holds each one's name and badge. */
export function chooser(label, page, rows, chosen, content) {
  return h("div.chooser", null,
    h("nav", { "aria-label": label },
      search(`Filter ${label.toLowerCase()}`),
      h("div.choices", null,
        rows.map(([name, mark]) => h("a.row", { key: name, href: here({ name }), "aria-current": name === chosen && "true" },
          h("span.grow", null, name), mark)),
        more(page))),
    h("div.chosen", { key: chosen }, content));
}
