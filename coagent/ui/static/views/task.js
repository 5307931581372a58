// The drawer that shows one task beside any view.

import { readIfThere } from "../api.js";
import { h } from "../dom.js";
import { cancel, outcome, question, retry } from "../forms.js";
import { agent, badge, byline, counted, details, empty, problem, runLink, section, span, taskLink, value, when } from "../parts.js";
import { here, link } from "../state.js";
import { contents } from "./cases.js";

export const load = ({ task, limit }) => readIfThere("task", { name: task, limit });

function related(title, page) {
  return section(title, page, h("div.panel", null, page.items.map((task) =>
    h("a.row", { key: task.id, href: here({ task: task.id }) }, h("span.grow", null, task.title), badge(task.status)))));
}

function attempt({ agent: name, started, ended, outcome, error }) {
  const seconds = (new Date(ended) - new Date(started)) / 1000;
  return h("li", { key: started, "data-status": outcome },
    h("div.line", null, h("span.grow", null, agent(name)),
      h("span.byline", null, `took ${seconds < 1 ? "under 1 s" : span(seconds)} · `, when(ended)), badge(outcome)),
    problem(error));
}

export function render(task) {
  if (task.missing) return empty(task.missing);
  const canRetry = ["failed", "cancelled"].includes(task.status);
  const mayOweUndos = task.status === "failed" && Boolean(task.run);
  const canCancel = mayOweUndos || (!canRetry && task.status !== "done" && !task.cancelling);
  const block = (title, held) => held && h("section", { key: title }, h("h3", null, title), value(held));
  const facts = task.card.facts.items.filter(({ field }) => field !== "title");
  const total = task.card.facts.total - (task.card.facts.items.length - facts.length);
  return [
    h("div.line", null, badge(task.status), h("span.id", null, task.id)),
    h("h2", null, task.title),
    task.why && h("p.why", null, `It ${task.why}.`),
    task.cancelling && !canRetry && h("p.why", null, "It was cancelled, and runs once more to undo its effects."),
    task.error !== task.attempts.items[0]?.error && problem(task.error),
    h("div.controls", null,
      canRetry && retry(task.id),
      canCancel && cancel(task.id, task.children.total > 0),
      h("a.aside-link", { href: link({ view: "graph", name: task.id, task: task.id }) }, "Graph around it")),
    task.questions.map(question),
    task.unknown.map((name) => outcome(task.id, { name })),
    details({
      "Held by": task.holder && [agent(task.holder), " · expires ", when(task.expires)],
      Added: byline(task.author, task.time),
      Run: task.run && [runLink(task.run.id), " ", badge(task.run.status)],
      "Part of": task.parent && taskLink(task.parent),
      Needs: task.needs.join(", "),
      Priority: task.priority,
      "Serial line": task.serial,
      "Gives up": `after ${counted(task.max_attempts, "failed attempt")}`,
      Timeout: task.timeout && `${task.timeout} s`,
    }),
    related("Comes after", task.after),
    section("Attempts", task.attempts, h("ol.timeline", null, task.attempts.items.map(attempt))),
    section("Reserved", task.reserved, h("div.panel", null, task.reserved.items.map((name) => h("div.row.id", null, name)))),
    related("Comes before", task.dependents),
    related("Subtasks", task.children),
    block("Result", task.result),
    block("Payload", task.payload),
    contents("card", { ...task.card, facts: { items: facts, total } }),
  ];
}
