// When one question goes, the next one's "Yes" slides under the pointer. A click that was meant for
// the first, or the second half of a double click, must not decide it.

import { tell } from "./api.js";

const REACTION_MS = 700;

let pointer, arrived;

const pointedAt = () => pointer && document.elementFromPoint(...pointer)?.closest(".decides");

/** Runs `change`, and for a moment ignores clicks on a button that it put under the pointer. */
export function guardClicks(change) {
  const before = pointedAt();
  change();
  const button = pointedAt();
  if (button && button !== before) arrived = { button, time: Date.now() };
}

addEventListener("pointermove", (event) => {
  pointer = [event.clientX, event.clientY];
});

addEventListener("click", (event) => {
  const isByKeyboard = event.detail === 0;
  if (isByKeyboard || event.target !== arrived?.button || Date.now() - arrived.time > REACTION_MS) return;
  event.preventDefault();
  event.stopPropagation();
  tell("The page changed as you clicked, so nothing was done. Check it, and click again.");
}, { capture: true });
