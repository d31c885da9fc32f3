// Drops the second click of a double click on any button, and a second Enter or Space.
//
// By then the first may have redrawn the page or opened another, so the second would press whatever
// took the button's place. It is therefore known by its time and position, and not by its target.
// A button with `data-repeatable`, such as Skip, takes every click.

const DOUBLE_CLICK_MS = 700;
const DOUBLE_CLICK_PIXELS = 8;
const CONTROLS = "button, a, summary";

// In sessionStorage between pages. A press of a key has no position.
let last = JSON.parse(sessionStorage.getItem("lastClick"));
addEventListener("pagehide", () => sessionStorage.setItem("lastClick", JSON.stringify(last)));

const isRecent = () => last !== null && Math.abs(Date.now() - last.time) < DOUBLE_CLICK_MS;

function isRepeat({ detail, clientX, clientY }) {
  if (!last || Boolean(detail) !== Boolean(last.position)) return false;
  if (!detail) return isRecent();
  const distance = Math.hypot(clientX - last.position[0], clientY - last.position[1]);
  return detail > 1 || (isRecent() && distance <= DOUBLE_CLICK_PIXELS);
}

let marked = null;
let frame;

/** The control that would ignore a click says so, until it takes one again. */
function markIgnoring() {
  const position = isRecent() && last.position;
  const control = position ? document.elementFromPoint(...position)?.closest(CONTROLS) : null;
  if (marked && marked !== control) marked.ariaDisabled = null;
  if (control) control.ariaDisabled = "true";
  marked = control;
  cancelAnimationFrame(frame);
  if (position) frame = requestAnimationFrame(markIgnoring);
}

function onClick(event) {
  if (isRepeat(event)) {
    event.preventDefault();
    event.stopImmediatePropagation();
    return;
  }
  const position = event.detail ? [event.clientX, event.clientY] : null;
  last = event.target.closest("button:not([data-repeatable])") && { time: Date.now(), position };
  markIgnoring();
}

function onKey(event) {
  if (event.key !== "Enter" && event.key !== " ") last = null;
  else if (event.repeat && event.key === "Enter" && !event.target.matches("textarea")) event.preventDefault();
}

addEventListener("click", onClick, { capture: true });
addEventListener("keydown", onKey, { capture: true });
addEventListener("input", () => (last = null), { capture: true });
markIgnoring();
