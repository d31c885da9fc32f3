// One row for each variable that the server found: bound by name, by a path, or as a literal.

import { parseJson } from "../api.js";

const HINTS = { text: "Text", texts: "Words, with commas between", boolean: "true or false", any: "Text, or JSON such as 200" };

function parseLiteral(text, takes) {
  try {
    const value = parseJson(text);
    return takes === "text" || (takes === "texts" && !Array.isArray(value)) ? text : value;
  } catch {
    return text;
  }
}

const literalText = (value, takes) =>
  typeof value === "string" && parseLiteral(value, takes) === value ? value : JSON.stringify(value);

function makeRow(name, usualMode, mapping, pickPath) {
  const row = document.getElementById("variable").content.firstElementChild.cloneNode(true);
  const [mode, path, pick, literal] = row.querySelectorAll("select, input, button, textarea");
  const { path_mapping: paths, literal_mapping: literals } = mapping;
  Object.assign(row.dataset, { name, at: `attachment.input_mapping.${name}` });
  row.ariaLabel = row.querySelector("code").textContent = name;
  mode.ariaLabel = `How ${name} is bound`;
  path.ariaLabel = `Path of ${name}`;
  pick.ariaLabel = `Pick a path for ${name}`;
  literal.ariaLabel = `Value of ${name}`;
  mode.value = Object.hasOwn(literals, name) ? "literal" : Object.hasOwn(paths, name) ? "path" : usualMode;

  function showMode() {
    row.dataset.mode = mode.value;
    path.hidden = mode.value !== "path";
    literal.hidden = mode.value !== "literal";
    pick.hidden = mode.value === "literal";
  }
  row.addEventListener("input", () => {
    delete paths[name];
    delete literals[name];
    if (mode.value === "path") paths[name] = path.value;
    if (mode.value === "literal") literals[name] = parseLiteral(literal.value, row.dataset.takes);
    showMode();
  });
  pick.addEventListener("click", async () => {
    const picked = await pickPath(name);
    if (!picked) return;
    [mode.value, path.value] = ["path", picked];
    path.dispatchEvent(new Event("input", { bubbles: true }));
  });
  if (Object.hasOwn(paths, name)) path.value = paths[name];
  showMode();
  return row;
}

/** Rows that stay are not made again, so that typing in one is not disturbed. */
export function showVariables(list, variables, { attachment, evaluator }, pickPath) {
  const mapping = (attachment.input_mapping ??= {});
  mapping.path_mapping ??= {};
  mapping.literal_mapping ??= {};
  const rows = new Map([...list.children].map((row) => [row.dataset.name, row]));
  for (const [name, row] of rows) if (!variables.some((each) => each.name === name)) row.remove();
  variables.forEach(({ name, takes, isField, fallback, onlyIn }, index) => {
    const isArgument = !evaluator && !isField && fallback === null; // Such as the words of `contains`.
    const row = rows.get(name) ?? makeRow(name, isArgument ? "literal" : "name", mapping, pickPath);
    const literal = row.querySelector("textarea");
    if (row.dataset.takes !== takes && Object.hasOwn(mapping.literal_mapping, name)) {
      literal.value = literalText(mapping.literal_mapping[name], takes);
    }
    row.dataset.takes = takes;
    row.querySelector(".only-in").textContent = onlyIn.length ? `Only in ${onlyIn.map((each) => `v${each}`).join(", ")}` : "";
    literal.placeholder = HINTS[takes];
    row.dataset.fallback = isField ? "" : (fallback ?? "");
    row.querySelector("option").textContent = row.dataset.fallback ? "Default" : "By name";
    if (list.children[index] !== row) list.insertBefore(row, list.children[index]);
  });
}

/** `values` are from the first example, or null if there is none. */
export function showValues(list, values) {
  for (const row of list.children) {
    const isKnown = values && Object.hasOwn(values, row.dataset.name);
    const text = isKnown ? (values[row.dataset.name] ?? "No value in the first example") : row.dataset.fallback;
    row.querySelector(".value").textContent = text;
  }
}
