function saveTable(name, rows) {
  // The apostrophe keeps a spreadsheet from running the text as a formula.
  const cell = text => `"${(isNaN(text) ? text.replace(/^[=+@-]/, "'$&") : text).replaceAll('"', '""')}"`;
  const csv = new Blob(["\ufeff", ...rows.map(row => row.map(cell).join(",") + "\n")], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(csv), download: name }).click();
}
