import { read, readIfThere } from "../api.js";
import { h } from "../dom.js";
import { outcome, question } from "../forms.js";
import { agent, badge, byline, chooser, details, empty, problem, runLink, section, taskLink, value } from "../parts.js";
import { pin } from "../state.js";

export const title = "Runs";
export const count = ({ overview }) => overview.runs;

export async function load(at) {
  const list = await read("runs", { search: at.search, limit: at.limit });
  const name = pin(at, list.items[0]?.id);
  return { list, chosen: name && (await readIfThere("run", { name, limit: at.limit })) };
}

function step(run, info) {
  const asked = run.questions.find(({ name }) => name === info.name);
  const isOpen = info.kind === "effect" && ["unknown", "failed"].includes(info.status);
  return h("li", { key: info.name, "data-status": info.status },
    h("div.line", null,
      h("span.grow", null, h("bdi.name", null, info.name), " ", h("span.tag", null, info.kind)),
      byline(info.author, info.time), badge(info.status)),
    info.errors.map(problem),
    info.result && value(info.result),
    asked && question(asked),
    isOpen && outcome(run.id, info));
}

function contents(run) {
  return [
    h("div.line", null, h("h2", null, run.id), badge(run.status)),
    problem(run.error),
    details({
      Owner: run.owner && agent(run.owner),
      Started: byline(run.author, run.time),
      Task: run.is_task && taskLink(run.id),
      "Forked from": run.forked_from && runLink(run.forked_from),
    }),
    section("Steps", run.steps, h("ol.timeline", null, run.steps.items.map((info) => step(run, info)))),
  ];
}

export function render({ list, chosen }) {
  const rows = list.items.map(({ id, status }) => [id, badge(status)]);
  const content = chosen?.id ? contents(chosen) : empty(chosen?.missing ?? "No runs.");
  return chooser(title, list, rows, chosen?.id, content);
}
