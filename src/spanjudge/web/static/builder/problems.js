// Puts each problem beside the field that it is about, or else in the nearest section.

const CONTROLS = "input:not([hidden], [type=radio]), textarea:not([hidden]), select";

function placeOf(form, at) {
  const places = [...form.querySelectorAll("[data-at]")];
  for (let length = at.length; length > 0; length--) {
    const name = at.slice(0, length).join(".");
    const place = places.find((each) => each.dataset.at.split(" ").includes(name));
    if (place) return place;
  }
  return form.querySelector('[data-at=""]');
}

function controlOf(place, at) {
  if (place.matches(".field, .variable")) return [...place.querySelectorAll(CONTROLS)].at(-1);
  return [...place.querySelectorAll("[name]")].find((each) => each.name === at.join("."));
}

let count = 0;

export function showProblems(form, { problems, warnings }) {
  const spare = new Set(form.querySelectorAll(".problem"));
  const taken = new Set();
  for (const control of form.querySelectorAll("[aria-describedby]")) {
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-describedby");
  }
  for (const { at, message } of [...problems, ...warnings]) {
    const place = placeOf(form, at);
    if (taken.has(place)) continue;
    taken.add(place);
    const isProblem = problems.some((each) => each.at === at);
    const control = controlOf(place, at);
    const subject = control || place.matches("div, footer") ? "" : `${at.slice(1).join(".")}: `;
    const text = subject + (subject ? message : message.replace(/^is /, "").replace(/^./, (first) => first.toUpperCase()));
    // One that is already there stays, so that a screen reader does not say it at each key.
    let note = [...spare].find((each) => each.parentNode === place && each.textContent === text);
    spare.delete(note);
    note ??= place.appendChild(document.createElement("p"));
    note.id ||= `problem-${++count}`;
    note.className = `problem ${isProblem ? "bad" : "warn"}`;
    note.role = isProblem ? "alert" : "status";
    if (note.textContent !== text) note.textContent = text;
    control?.setAttribute("aria-describedby", note.id);
    if (isProblem) control?.setAttribute("aria-invalid", "true");
    place.closest("details")?.setAttribute("open", "");
  }
  for (const note of spare) note.remove();
}

export function goToProblem(form) {
  const note = form.querySelector(".problem.bad") ?? form.querySelector(".problem");
  const control = form.querySelector(`[aria-describedby="${note?.id}"]`);
  (control ?? note?.parentNode.querySelector(CONTROLS))?.focus({ preventScroll: true });
  note?.scrollIntoView({ block: "center" });
}
