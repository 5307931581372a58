import { read } from "../api.js";
import { h } from "../dom.js";
import { agent, badge, caseLink, empty, more, number, runLink, search, table, taskLink, when, words } from "../parts.js";

export const title = "Activity";
export const load = ({ search, limit }) => read("activity", { search, limit });

function row({ event: { cursor, kind, name, action, author, time }, times, title }) {
  const show = action !== "deleted" && { task: taskLink, card: taskLink, case: caseLink, run: runLink }[kind];
  return [
    cursor,
    when(time),
    author && agent(author),
    h("span.tag", null, kind),
    [h("bdi", null, show ? show(name) : name), " ", h("bdi.byline", null, title)],
    [badge(action.replace("attempt_", ""), words(action)), times > 1 && h("span.byline", null, ` ×${number(times)}`)],
  ];
}

export function render(page) {
  return h("div.reading.wide", null,
    h("div.toolbar", null, search("Filter by name, agent or change")),
    page.total ? table(["When", "Agent", "Kind", "Name", "Change"], page.items.map(row)) : empty("No recent changes."),
    more(page));
}
