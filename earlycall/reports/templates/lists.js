// Sorts and filters the page's lists. Without it they still show every row.
const collator = new Intl.Collator("en", { numeric: true });

function compare(one, other) {
  if (!("value" in one.dataset)) return collator.compare(one.textContent, other.textContent);
  return Number(one.dataset.value || -1) - Number(other.dataset.value || -1);
}

function sortBy(header, body) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of header.parentElement.cells) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const column = header.cellIndex;
  const rows = [...body.rows].sort((one, other) => sign * compare(one.cells[column], other.cells[column]));
  for (const row of rows) body.append(row);
}

function filterBy(query, body, count) {
  const words = query.toLowerCase().split(/\s+/);
  let shown = 0;
  for (const row of body.rows) {
    const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
    shown += !row.hidden;
  }
  count.textContent = query ? `${shown} of ${body.rows.length}` : "";
}

for (const list of document.querySelectorAll(".list")) {
  const body = list.querySelector("tbody");
  const search = list.querySelector("input");
  search.hidden = false;
  search.addEventListener("input", () => filterBy(search.value, body, list.querySelector("output")));
  for (const header of list.querySelectorAll("th")) {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    header.append(button);
    header.addEventListener("click", () => sortBy(header, body));
  }
}
