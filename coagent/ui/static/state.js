// Where the person is, which is kept in the URL's fragment, and what they are in the middle of.

export const ROWS = 50;
export const MOST_ROWS = 1000;

/** Fires "draw" when the page must be drawn again, and "load" when it must be read again. */
export const bus = new EventTarget();
export const draw = () => bus.dispatchEvent(new Event("draw"));
export const load = () => bus.dispatchEvent(new Event("load"));

export function place() {
  const given = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return { view: "board", name: "", task: "", search: "", ...given, limit: Number(given.limit) || ROWS };
}

export function link(to) {
  const parts = Object.entries(to).filter(([name, value]) => value && !(name === "limit" && value === ROWS));
  return `#${new URLSearchParams(parts)}`;
}

export const here = (changes) => link({ ...place(), ...changes });

/** Changes the place without an entry in the browser's history. */
export function adjust(changes) {
  history.replaceState(null, "", here(changes));
  draw();
  load();
}

const drafts = new Map();

/** What has been typed in a form, whether it is being sent, and why it was refused. */
export function draft(...identity) {
  const key = JSON.stringify(identity);
  const get = () => drafts.get(key) ?? { text: "" };
  const set = (changes) => {
    drafts.set(key, { ...get(), ...changes });
    draw();
  };
  return { key, get, set, clear: () => drafts.delete(key) };
}

/** The name that is chosen, or else `fallback`, which then stays chosen however its list changes. */
export function pin(at, fallback) {
  const isStillThere = place().view === at.view && !place().name;
  if (!at.name && fallback && isStillThere) history.replaceState(null, "", here({ name: fallback }));
  return at.name || fallback;
}
