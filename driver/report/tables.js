// Sorting a table, stacking it on a narrow screen, and copying a command.

// There its headings are out of sight, so each cell carries its own.
function labelCells(table) {
  const [headings, ...rows] = table.rows;
  for (const cell of rows.flatMap((row) => [...row.cells])) {
    const heading = headings.cells[cell.cellIndex];
    if (!cell.textContent.trim()) cell.classList.add(cell.children.length ? "picture" : "nil");
    else if (!cell.matches(".what, .main, .bare")) cell.dataset.label = heading.textContent.trim();
  }
}

// Figures sort from the largest, and words from A. A second click turns that round.
function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : heading.dataset.first === "descending";
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const keyed = [...body.rows].map((row) => {
    const { dataset, textContent } = row.cells[heading.cellIndex];
    return { row, key: dataset.key === undefined ? textContent.trim() : Number(dataset.key) };
  });
  const order = (a, b) => (typeof a === "number" ? a - b : a.localeCompare(b));
  keyed.sort((a, b) => (descending ? order(b.key, a.key) : order(a.key, b.key)));
  for (const { row } of keyed) body.append(row);
}

// Where the browser withholds the clipboard, the text is left selected for the reader to copy.
async function copyBeside(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}
