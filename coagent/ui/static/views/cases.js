import { read, readIfThere } from "../api.js";
import { h } from "../dom.js";
import { conflict, provenance } from "../forms.js";
import { badge, byline, chooser, counted, empty, section, value } from "../parts.js";
import { pin } from "../state.js";

export const title = "Case files";
export const count = ({ overview }) => overview.cases;

export async function load(at) {
  const list = await read("cases", { search: at.search, limit: at.limit });
  const name = pin(at, list.items[0]?.name);
  return { list, chosen: name && (await readIfThere("case", { name, limit: at.limit })) };
}

const named = (name, ...content) =>
  h("div.row.named", { key: name }, h("bdi.name", null, name), h("div.grow", null, content));

/** Of a case file, or of a task's card. */
export function contents(kind, { name, conflicts, facts, others, notes }) {
  const agreed = facts.items.filter(({ values }) => values.total > 0);
  return [
    section("Conflicts", conflicts, conflicts.items.map((each) => conflict(kind, name, each))),
    section("Facts", facts, h("div.panel", null, agreed.map(({ field, values }) =>
      named(field, value(values.items[0].value), values.items.map(provenance))))),
    section("Texts, sets and counters", others, h("div.panel", null, others.items.map((each) =>
      named(each.name, value(each.value))))),
    section("Notes", notes, h("div.panel", null, notes.items.map((note) =>
      h("div.row", { key: note.id }, h("div.grow", null, value(note.value), byline(note.author, note.time)))))),
  ];
}

export function render({ list, chosen }) {
  const rows = list.items.map(({ name, conflicts }) => [name, conflicts > 0 && badge("unknown", counted(conflicts, "conflict"))]);
  const content = chosen?.name
    ? [h("h2", null, chosen.name), contents("case", chosen)]
    : empty(chosen?.missing ?? "No case files.");
  return chooser(title, list, rows, chosen?.name, content);
}
