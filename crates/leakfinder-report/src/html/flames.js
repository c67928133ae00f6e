// Draws the flame graphs that flames.rs describes. Names reach the page only as text nodes.
// It follows charts.js in the page's one script, and uses its formatBytes.

/** @typedef {{name: string, bytes: number, at?: string, source?: string, children?: Box[]}} Box */

/**
 * A box with all that lies below it. Each branch of the root has a colour of its own.
 * @param {Box} box @param {Box} parent @param {(box: Box, button: HTMLElement) => void} choose
 * @param {boolean} isRoot @returns {HTMLElement}
 */
function column(box, parent, choose, isRoot = false) {
  const [whole, button, below] = [document.createElement("div"), document.createElement("button"), document.createElement("div")];
  whole.style.width = `${(100 * box.bytes) / parent.bytes}%`;
  button.textContent = box.name;
  button.title = `${box.name}: ${formatBytes(box.bytes, 3)}`;
  button.addEventListener("click", () => choose(box, button));
  below.className = "below";
  for (const [index, child] of (box.children ?? []).entries()) {
    const branch = column(child, box, choose);
    if (isRoot) branch.style.setProperty("--hue", `var(--series-${index % 8})`);
    below.append(branch);
  }
  whole.append(button, below);
  return whole;
}

for (const card of document.querySelectorAll(".flame")) {
  /** @type {Box} */
  const root = JSON.parse(/** @type {HTMLElement} */ (card).dataset.flame ?? "");
  const [caption, source] = /** @type {[HTMLElement, HTMLElement]} */ ([card.querySelector(".chosen"), card.querySelector("pre")]);
  /** @param {Box} box @param {HTMLElement} button */
  const choose = (box, button) => {
    card.querySelector("[aria-current]")?.removeAttribute("aria-current");
    button.setAttribute("aria-current", "true");
    const share = ((100 * box.bytes) / root.bytes).toFixed(1);
    caption.textContent = `${box.at ?? box.name}: ${formatBytes(box.bytes, 3)}, ${share}%`;
    source.textContent = box.source ?? "";
    source.hidden = box.source === undefined;
  };
  card.querySelector(".boxes")?.append(column(root, root, choose, true));
}
