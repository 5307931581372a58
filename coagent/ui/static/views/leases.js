import { read } from "../api.js";
import { h } from "../dom.js";
import { agent, badge, empty, more, number, runLink, search, table, taskLink, when } from "../parts.js";

export const title = "Leases";
export const load = ({ search, limit }) => read("leases", { search, limit });

function row({ names, kind, holder, token, expires, task }) {
  const show = { claim: taskLink, run: runLink }[kind] ?? String;
  const rest = names.total - names.items.length;
  const isOverdue = new Date(expires) < Date.now();
  return [
    token,
    [names.items.map((name) => h("div.name", null, show(name))), rest > 0 && h("span.byline", null, `and ${number(rest)} more`)],
    h("span.tag", null, kind),
    agent(holder),
    token === null ? badge("waiting") : isOverdue ? badge("failed", "overdue") : badge("claimed", "held"),
    kind !== "claim" && task && taskLink(task),
    when(expires),
    token,
  ];
}

export function render(page) {
  const headings = ["Name", "Kind", "Agent", "State", "For task", "Expires", "Token"];
  return h("div.reading.wide", null,
    h("div.toolbar", null, search("Filter by name or agent")),
    page.total ? table(headings, page.items.map(row)) : empty("No leases."),
    more(page));
}
