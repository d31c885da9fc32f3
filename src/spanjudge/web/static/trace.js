// Keeps the chosen span in view: its row within the tree, and its pane within the window.

const shown = () => document.getElementById("pane")?.lastElementChild.id;
let before = shown();

function revealRow() {
  const row = document.querySelector('.tree [aria-expanded="true"]');
  if (!row) return;
  const tree = row.closest(".tree");
  const top = row.offsetTop - tree.scrollTop;
  if (top < 0 || top + row.offsetHeight > tree.clientHeight) tree.scrollTop = row.offsetTop - tree.clientHeight / 3;
}

document.addEventListener("refreshed", () => {
  if (shown() === before) return;
  before = shown();
  revealRow();
  document.querySelector("#pane > nav")?.scrollIntoView({ block: "nearest" });
});

revealRow();
