// The decisions that a person can make.

import { act } from "./api.js";
import { h } from "./dom.js";
import { byline, caseLink, more, problem, runLink, value, when } from "./parts.js";
import { draft } from "./state.js";

const json = (text) => ({ text, format: "json" });

/** JSON if it is that. A number that would not read back as typed, such as 1.10, stays text. */
function guess(text) {
  try {
    const parsed = JSON.parse(text);
    return typeof parsed === "number" && String(parsed) !== text.trim() ? "text" : "json";
  } catch {
    return "text";
  }
}

/** A button that would do something else is another element, so that `guardClicks` sees it arrive. */
function button(form, label, action, look) {
  const onclick = () => act(form, action);
  return h("button.decides", { key: action, type: "button", class: look, disabled: form.get().busy, onclick }, label);
}

function entry(form, { label, submit, optional = false }, action) {
  const { text, format = guess(text), busy } = form.get();
  const onsubmit = (event) => {
    event.preventDefault();
    act(form, action(text ? { text, format } : json("null")));
  };
  return h("form.entry", { onsubmit },
    h("input", {
      value: text, placeholder: label, "aria-label": label, required: !optional, autocomplete: "off",
      oninput: (event) => form.set({ text: event.target.value }),
    }),
    h("select", { value: format, "aria-label": "Send as", onchange: (event) => form.set({ format: event.target.value }) },
      h("option", { value: "text" }, "as text"), h("option", { value: "json" }, "as JSON")),
    h("button.decides", { key: action(null), disabled: busy }, submit));
}

export function question({ run, name, prompt, time, expires, rejected, title }) {
  const form = draft("question", run, name, time);
  const answer = (answer) => ({ action: "answer", run, name, answer });
  return h("article.decision.question", { key: form.key },
    h("header", null, h("h4", null, runLink(run), " asks ", h("bdi", null, name)),
      h("span.byline", null, when(time), expires && [" · expires ", when(expires)])),
    title && h("bdi.byline", null, `For the task: ${title}`),
    value(prompt),
    rejected && problem(`An earlier answer was put aside. ${rejected}`),
    h("div.controls", null,
      button(form, "Yes", answer(json("true")), "primary"), button(form, "No", answer(json("false"))),
      entry(form, { label: "Another answer", submit: "Answer" }, answer)));
}

export function outcome(run, { name, status = "unknown" }) {
  const form = draft("outcome", run, name);
  const resolve = (result) => ({ action: "resolve", run, name, result });
  const isUnknown = status === "unknown";
  return h("article.decision.outcome", { key: form.key },
    h("header", null, h("h4", null, runLink(run), isUnknown ? " may have done " : " failed at ", h("bdi", null, name))),
    h("p", null, isUnknown && "The effect began, and its outcome was never recorded. ",
      "Check the other system first: if it did happen, trying again does it twice."),
    h("div.controls", null,
      button(form, "It did not happen: try again", resolve(null)),
      entry(form, { label: "Its result, if any", submit: "It happened", optional: true }, resolve)));
}

export function conflict(kind, name, { field, values }) {
  const form = draft("conflict", kind, name, field);
  const replaces = values.items.map((fact) => fact.id);
  const settle = (choice) => ({ action: "settle", kind, name, field, replaces, choice });
  return h("article.decision.conflict", { key: form.key },
    h("header", null, h("h4", null, "Writers disagree on ", h("bdi", null, field), kind === "case" && [" in ", caseLink(name)])),
    h("div.sides", null, values.items.map((fact) => h("div.side", { key: fact.id },
      value(fact.value, { typed: true }),
      provenance(fact),
      button(form, "Keep this", settle(fact.id))))),
    more(values),
    h("div.controls", null, entry(form, { label: "Another value", submit: "Replace these" }, settle)));
}

export function provenance({ author, time, source, expires }) {
  return h("div.byline", null, byline(author, time),
    source && [" · from ", h("bdi", null, source)], expires && [" · expires ", when(expires)]);
}

export const retry = (task) => button(draft("retry", task), "Retry", { action: "retry", task }, "primary");

export function cancel(task, hasChildren) {
  const form = draft("cancel", task);
  const ask = (asked, label) => h("button", { key: label, type: "button", onclick: () => form.set({ asked }) }, label);
  if (!form.get().asked) return ask(true, "Cancel task…");
  // The way back takes the first button's place, so that a double click cancels nothing.
  const label = hasChildren ? "Cancel it and its subtasks" : "Cancel it";
  return [ask(false, "No, leave it be"), button(form, label, { action: "cancel", task }, "danger")];
}
