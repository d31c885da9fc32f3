// Ties controls to the data that their names lead to. A key that no one edits is never touched.

export const read = (data, name) => name.split(".").reduce((within, key) => within?.[key], data);

export function write(data, name, value) {
  const path = name.split(".");
  const parent = path.slice(0, -1).reduce((within, key) => (within[key] ??= {}), data);
  if (value === undefined) delete parent[path.at(-1)];
  else parent[path.at(-1)] = value;
}

export function valueOf(control) {
  if (control.type === "checkbox") return control.checked;
  return "optional" in control.dataset && !control.value.trim() ? undefined : control.value;
}

/** Shows the data in the controls, and each `data-when="name=value|other"` only while that holds. */
export function fill(form, data, except) {
  for (const control of form.querySelectorAll("[name]")) {
    const stored = read(data, control.name);
    const value = JSON.isRawJSON(stored) ? Number(stored.rawJSON) : stored;
    if (control === except) continue;
    if (control.type === "radio") control.checked = control.value === value;
    else if (control.type === "checkbox") control.checked = value;
    else if (control.value !== String(value ?? "")) control.value = value ?? "";
    if (control.selectedIndex < 0) control.selectedIndex = 0;
  }
  for (const part of form.querySelectorAll("[data-when]")) {
    const [name, value] = part.dataset.when.split("=");
    part.hidden = !value.split("|").includes(read(data, name));
  }
}

/** Gives each `data-list` a row for each entry, from the template that `data-noun` names. */
export function buildLists(within, data, owner = "") {
  for (const list of within.querySelectorAll("[data-list]")) {
    const { list: name, noun } = list.dataset;
    const rows = (read(data, name) ?? []).map((_, index) => {
      const row = document.getElementById(noun).content.firstElementChild.cloneNode(true);
      const title = `${noun} ${index + 1}${owner}`;
      row.dataset.at = `${name}.${index}`;
      for (const control of row.querySelectorAll("[data-label]")) {
        control.ariaLabel = `${control.dataset.label} ${title}`;
        if (control.dataset.key) control.name = `${row.dataset.at}.${control.dataset.key}`;
      }
      // In a template, these name a key of the row, as in `.choices`.
      for (const key of ["list", "add", "when"]) {
        for (const part of row.querySelectorAll(`[data-${key}]`)) part.dataset[key] = row.dataset.at + part.dataset[key];
      }
      buildLists(row, data, ` of ${title}`);
      return row;
    });
    list.replaceChildren(...rows);
  }
}

/** Adds or removes a row if that is what `button` is for, and says whether it was. */
export function changeList(form, data, button) {
  const { add, entry, remove } = button.dataset;
  if (add === undefined && remove === undefined) return false;
  const list = add ? form.querySelector(`[data-list="${add}"]`) : button.closest("[data-list]");
  const entries = read(data, list.dataset.list);
  if (add) entries.push(JSON.parse(entry));
  else entries.splice([...list.children].indexOf(button.closest("[data-at]")), 1);
  buildLists(form, data);
  const adder = form.querySelector(`[data-add="${list.dataset.list}"]`);
  const rebuilt = form.querySelector(`[data-list="${list.dataset.list}"]`);
  (add ? rebuilt.lastElementChild.querySelector("input, textarea") : adder).focus();
  return true;
}

/** Enter keeps the line's indent. Tab is left alone, so that the keyboard can get out. */
export function keepIndent(event) {
  const { value, selectionStart } = event.target;
  const line = value.slice(0, selectionStart).split("\n").at(-1);
  const deeper = line.endsWith(":") ? "    " : line.endsWith("{") ? "  " : "";
  event.preventDefault();
  // Unlike setting the value, this can be undone.
  document.execCommand("insertText", false, `\n${line.match(/^\s*/)[0]}${deeper}`);
}
