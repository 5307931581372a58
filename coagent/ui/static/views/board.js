import { read } from "../api.js";
import { h } from "../dom.js";
import { agent, badge, counted, empty, more, number, search } from "../parts.js";
import { here, place } from "../state.js";

export const title = "Board";
export const count = ({ overview }) => Object.values(overview.tasks).reduce((sum, each) => sum + each);
export const load = ({ search, limit }) => read("board", { search, limit });

function card(task, reason, chosen) {
  const attempts = task.attempts + (task.holder ? 1 : 0);
  return h("a.card", { key: task.id, href: here({ task: task.id }), "aria-current": task.id === chosen && "true" },
    h("span.title", null, task.title),
    h("span.id", null, task.id),
    reason && h("span.reason", null, reason),
    task.error && task.status !== "done" && h("span.reason", { class: task.status !== "cancelled" && "bad" }, task.error),
    h("span.tags", null,
      task.holder && h("span.tag.holder", null, agent(task.holder)),
      task.cancelling && task.status !== "cancelled" && badge("unknown", "undoing"),
      task.priority !== 0 && h("span.tag", null, `priority ${task.priority}`),
      attempts > 1 && h("span.tag", null, counted(attempts, "attempt")),
      task.needs.map((need) => h("span.tag", null, need))));
}

function progress(columns, total) {
  let start = 0;
  const bars = ["done", "cancelled", "failed", "claimed", "ready", "blocked"].map((status) => {
    const width = columns[status].total;
    start += width;
    return h("rect", { x: start - width, width, height: 1, "data-status": status });
  });
  return [
    h("svg.progress", { viewBox: `0 0 ${total} 1`, preserveAspectRatio: "none", "aria-hidden": "true" }, bars),
    h("span.byline", null, `${number(columns.done.total)} of ${number(total)} done`),
  ];
}

export function render({ columns, reasons }) {
  const why = new Map(reasons);
  const at = place();
  const total = Object.values(columns).reduce((sum, column) => sum + column.total, 0);
  return [
    h("div.toolbar", null, search("Filter by title, id, holder or skill"), total > 0 && progress(columns, total)),
    total === 0
      ? empty(at.search ? "No task matches." : "No tasks yet. They appear here as agents add them.")
      : h("div.board", null, Object.entries(columns).map(([status, page]) =>
        h("section.column", { "data-status": status, "aria-label": status },
          h("h3", null, h("span.dot"), status, h("span.count", null, number(page.total))),
          h("div.cards", null, page.items.map((task) => card(task, why.get(task.id), at.task)), more(page))))),
  ];
}
