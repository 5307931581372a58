// Reads what the current place needs whenever the workspace changes, and draws the page.

import { Refused, dismiss, follow, read, toasts } from "./api.js";
import { guardClicks } from "./clicks.js";
import { h, patch } from "./dom.js";
import { counted, number, problem } from "./parts.js";
import { bus, here, link, place } from "./state.js";
import * as activity from "./views/activity.js";
import * as attention from "./views/attention.js";
import * as board from "./views/board.js";
import * as cases from "./views/cases.js";
import * as graph from "./views/graph.js";
import * as leases from "./views/leases.js";
import * as runs from "./views/runs.js";
import * as task from "./views/task.js";

const VIEWS = new Map(Object.entries({ board, attention, graph, cases, runs, leases, activity }));

let summary, content, drawer;
let connected = true;
let loading = false;
let outdated = false;

/** A read that is refused keeps what was shown, so that a passing fault takes no form away. */
async function loadPart(part, at, key, previous) {
  try {
    return { part, key, data: await part.load(at) };
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    return { part, key, data: previous?.key === key ? previous.data : null, error: error.message };
  }
}

/** One at a time. Changes that come meanwhile cause one more, after a rest as long as the work. */
async function load() {
  outdated = true;
  if (loading) return;
  loading = true;
  while (outdated) {
    outdated = false;
    const [at, began] = [place(), performance.now()];
    try {
      [summary, content, drawer] = await Promise.all([
        read("summary"),
        loadPart(VIEWS.get(at.view) ?? board, at, `${at.view} ${at.name}`, content),
        at.task && loadPart(task, at, at.task, drawer),
      ]);
    } catch (error) {
      console.warn(error);
      connected = false;
    }
    draw();
    await new Promise((resolve) => setTimeout(resolve, Math.min(500, performance.now() - began)));
  }
  loading = false;
}

function header() {
  const agents = summary.overview.agents.filter((name) => name !== summary.agent);
  const state = !connected ? "Disconnected" : summary.in_reach ? "Live" : "Store out of reach";
  return h("header.top", null,
    h("h1", null, h("img", { src: "icon.svg", alt: "coagent" }), h("bdi", null, summary.workspace)),
    h("nav", { "aria-label": "Views" }, [...VIEWS].map(([view, part]) => {
      const count = part.count?.(summary);
      return h("a", { href: link({ view }), "aria-current": part === content.part && "page" }, part.title,
        count > 0 && h("span.count", { class: part === attention && "urgent" }, number(count)));
    })),
    h("span.byline", { title: agents.join("\n") }, `${counted(agents.length, "agent")} active`),
    h("span.badge", { role: "status", "data-status": state === "Live" ? "done" : "failed" }, state));
}

function warning() {
  if (!connected) return "This page is out of date. If coagent ui was started again, open the new URL that it printed.";
  return !summary.in_reach && "The store does not answer. This is the last state that was seen.";
}

const body = ({ part, data, error }) => [problem(error), data && part.render(data)];

function draw() {
  if (!summary) return;
  const waiting = attention.count(summary);
  document.title = `${waiting ? `(${waiting}) ` : ""}${summary.workspace} · coagent`;
  guardClicks(() => patch(document.getElementById("app"), [
    header(),
    h("div.warning", { role: "alert" }, warning()),
    h("div.work", null,
      h("main", { key: content.part.title }, body(content)),
      drawer && h("aside", { key: drawer.key, "aria-label": "Task" },
        h("a.close", { href: here({ task: "" }), "aria-label": "Close", title: "Close (Esc)" }, "×"), body(drawer))),
    h("div.toasts", { "aria-live": "polite" }, [...toasts].map((toast) =>
      h("button.toast", { class: toast.failed && "failed", title: "Dismiss", onclick: () => dismiss(toast) }, toast.message))),
  ]));
  content.part.drawn?.();
}

bus.addEventListener("draw", draw);
bus.addEventListener("load", load);
addEventListener("hashchange", load);
addEventListener("keydown", (event) => {
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey) return;
  if (event.key === "Escape" && place().task) location.hash = here({ task: "" });
  if (event.key === "/" && document.querySelector(".search")) {
    event.preventDefault();
    document.querySelector(".search").focus();
  }
});
follow((isConnected) => {
  connected = isConnected;
  if (connected) load();
  else draw();
});
