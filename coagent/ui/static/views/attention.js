import { read } from "../api.js";
import { h } from "../dom.js";
import { conflict, outcome, question, retry } from "../forms.js";
import { empty, section, taskLink } from "../parts.js";

export const title = "Needs you";
export const count = (summary) => summary.questions + summary.unknown + summary.conflicts + summary.overview.tasks.failed;
export const load = ({ limit }) => read("attention", { limit });

function failure(task) {
  return h("div.row", { key: task.id },
    h("div.grow", null, taskLink(task.id, task.title), h("span.reason.bad", null, task.error)), retry(task.id));
}

export function render({ questions, unknown, conflicts, failed }) {
  const sections = [
    section("Questions", questions, questions.items.map(question)),
    section("Unknown outcomes", unknown, unknown.items.map((step) => outcome(step.run, step))),
    section("Conflicts", conflicts, conflicts.items.map((each) => conflict("case", each.case, each))),
    section("Failed tasks", failed, h("div.panel", null, failed.items.map(failure))),
  ];
  return h("div.reading", null, sections.some(Boolean) ? sections : empty("Nothing waits for a person."));
}
