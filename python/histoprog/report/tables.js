// A click on a heading sorts by it. Every table can be saved, and long ones get a filter.
for (const table of document.querySelectorAll(".scroll > table")) {
  const body = table.tBodies[0], rows = [...body.rows], headings = [...table.tHead.rows[0].cells];
  const make = (tag, fields) => Object.assign(document.createElement(tag), fields);
  const text = (row, column) => row.cells[column]?.textContent.trim().replace(/\s+/g, " ") ?? "";
  const number = cell => parseFloat(cell.replace(/,|^< /g, "").match(/^[-+]?[\d.]+(e[-+]?\d+)?(?![\w-])/)?.[0]);
  const tools = make("div", { className: "tools" }), ordered = table.matches(".counts, .tree");
  table.after(tools);

  for (const [column, heading] of ordered ? [] : headings.entries()) {
    if (!heading.textContent) continue;
    heading.tabIndex = 0;
    heading.onkeydown = event => event.key === "Enter" && heading.click();
    heading.onclick = () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      body.append(...[...rows].sort((first, second) => {
        const [a, b] = [text(first, column), text(second, column)];
        return isNaN(number(a)) - isNaN(number(b))
          || sign * (number(a) - number(b) || a.localeCompare(b, "en", { numeric: true }));
      }));
    };
  }

  tools.append(make("button", {
    textContent: "Save as CSV",
    onclick() {
      const lines = [table.tHead.rows[0], ...body.rows].filter(row => !row.hidden);
      const columns = [...headings.keys()].filter(column => lines.some(row => text(row, column)));
      saveTable("table.csv", lines.map(row => columns.map(column => text(row, column))));
    },
  }));

  if (rows.length > 8 && !ordered) {
    const filter = make("input", { type: "search", placeholder: "Filter rows", ariaLabel: "Filter rows" }), sign = make("output");
    filter.oninput = () => {
      const words = filter.value.toLowerCase().split(/\s+/);
      for (const row of rows) {
        const cells = [...row.cells].map(cell => cell.textContent).join(" ").toLowerCase();
        row.hidden = !words.every(word => cells.includes(word));
      }
      const left = rows.filter(row => !row.hidden).length;
      sign.value = left < rows.length ? `Only ${left} of ${rows.length} rows, filtered by “${filter.value}”.` : "";
    };
    tools.prepend(filter);
    tools.append(sign);
  }
}

{% include "save.js" %}
