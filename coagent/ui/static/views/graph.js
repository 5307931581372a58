import { read } from "../api.js";
import { h } from "../dom.js";
import { HEIGHT, WIDTH, layout } from "../layout.js";
import { agent, counted, empty, number, search } from "../parts.js";
import { here, link, pin, place } from "../state.js";

export const title = "Graph";

export async function load(at) {
  const [graph, found] = await Promise.all([
    read("dependencies", { name: at.name }),
    at.search && read("board", { search: at.search, limit: 3 }),
  ]);
  pin(at, graph.around);
  return { ...graph, found: found && Object.values(found.columns).flatMap((page) => page.items) };
}

function box({ node: { task, hidden }, x, y }, around, chosen) {
  const href = here({ task: task.id, name: hidden ? task.id : around });
  return h("g", { key: task.id, transform: `translate(${x} ${y - HEIGHT / 2})` },
    h("foreignObject", { width: WIDTH, height: HEIGHT },
      h("a.node", { href, title: task.title, "data-status": task.status, "aria-current": task.id === chosen && "true" },
        h("span.title", null, task.title),
        h("span.line", null,
          h("span.grow", null, h("span.state", null, task.status), " · ", task.holder ? agent(task.holder) : task.id),
          hidden > 0 && h("span.tag", { title: `${counted(hidden, "neighbour")} not shown` }, `+${number(hidden)}`)))));
}

function edge({ from, to, kind, path }, chosen) {
  const isStuck = kind === "after" && to.status === "blocked" && ["failed", "cancelled"].includes(from.status);
  const look = isStuck ? "stuck" : [from.id, to.id].includes(chosen) ? "near" : "";
  return h("path.edge", { d: path, class: `${kind} ${look}`, "marker-end": kind === "after" && "url(#arrow)" });
}

function matches(found) {
  return h("div.controls.found", null, found.length === 0 && "No task matches.", found.map((task) =>
    h("a.tag", { key: task.id, href: link({ view: "graph", name: task.id }) }, task.title)));
}

export function render({ nodes, around, total, fits, found }) {
  if (total === 0) return empty("No tasks yet.");
  const { boxes, edges, width, height } = layout(nodes);
  const chosen = place().task || around;
  const arrow = { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 5, markerHeight: 5, orient: "auto" };
  return [
    h("div.toolbar", null,
      search("Find a task"),
      h("span.grow", null, around === null ? counted(total, "task")
        : [`${number(nodes.length)} of ${counted(total, "task")}, around `, h("bdi.name", null, around), " ",
          fits && h("a", { href: here({ name: "" }) }, "Show all")]),
      h("span.byline", null, "Arrows lead to what comes next. Dashes lead to subtasks.")),
    found && matches(found),
    h("div.graph.panel", { key: around },
      h("svg", { width, height, role: "group", "aria-label": "Dependency graph" },
        h("defs", null, h("marker", arrow, h("path", { d: "M0,0 L8,4 L0,8 z" }))),
        h("g", null, edges.map((each) => edge(each, chosen))),
        h("g", null, boxes.map((each) => box(each, around, chosen))))),
  ];
}

let revealed;

/** Scrolls to the chosen task once, and then leaves scrolling to the person. */
export function drawn() {
  const chosen = document.querySelector(".node[aria-current]");
  if (chosen !== revealed) chosen?.scrollIntoView({ block: "center", inline: "center" });
  revealed = chosen;
}
