// A review shows one card at a time, beside a list of them all. Each page says which columns are
// for `naming` a card and which for `marking` it, and which of those a loaded file may lack.
const byId = id => document.getElementById(id), cards = [...byId("cards").querySelectorAll("form")];
const make = (tag, fields) => Object.assign(document.createElement(tag), fields);
const valuesOf = (card, names) => names.map(name => card.elements[name]).map(field => field.type === "checkbox" && !field.checked ? "" : field.value);
const marksOf = card => JSON.stringify(valuesOf(card, marking));
const isMarked = card => valuesOf(card, marking).some(Boolean);
const say = text => byId("said").textContent = text;
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// Keeping the marks.

for (const card of cards) card.reset();
const ofTheRun = new Map(cards.map(card => [card, marksOf(card)]));
const isChanged = card => marksOf(card) !== ofTheRun.get(card);
// A card's last mark is kept with what the run had, so that a later run's own table takes its place.
const keyOf = card => JSON.stringify([location.pathname, valuesOf(card, naming)]);
const keptFor = card => JSON.parse(localStorage.getItem(keyOf(card)))?.[ofTheRun.get(card)];
let onlyOnThePage = false;

function setMarks(card, values) {
  marking.forEach((name, index) => {
    const field = card.elements[name];
    if (field.type === "checkbox") field.checked = Boolean(values[index]);
    else if (field.type) field.value = values[index];
    else for (const choice of field) choice.checked = choice.value === values[index];
  });
}

function remember(card) {
  try {
    localStorage.setItem(keyOf(card), JSON.stringify({ [ofTheRun.get(card)]: marksOf(card) }));
  } catch {
    onlyOnThePage = true;
  }
}

function recall() {
  try {
    for (const card of cards) setMarks(card, JSON.parse(keptFor(card) ?? ofTheRun.get(card)));
    const restored = cards.filter(isChanged).length;
    say(restored ? `Restored ${count(restored, "mark")} that this browser kept.` : "");
  } catch {
    say("This browser keeps no marks. To go on with a review, load the file that you saved.");
  }
  refresh(cards);
}

// A spreadsheet may have saved the file again, with its own separator.
function rowsOf(text) {
  const separator = text.match(/[,;\t]/)?.[0] ?? ",", rows = [[]];
  const cell = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\\r\\n]*))(${separator}|[\\r\\n]+|$)`, "g");
  for (const [, quoted, bare, end] of text.matchAll(cell)) {
    rows.at(-1).push((quoted?.replaceAll('""', '"') ?? bare).trim().replace(/^'(?=[=+@-])/, ""));
    if (end !== separator) rows.push([]);
  }
  return rows.filter(row => row.some(Boolean));
}

function understood(name, text) {
  if (name === "artefact" || name === "seen") return /^(y|yes|true|1|x)$/i.test(text) ? "yes" : /^(n|no|false|0|)$/i.test(text) ? "" : null;
  if (name === "decision") return /^(keep|exclude|)$/i.test(text) ? text.toLowerCase() : null;
  if (name === "merge_into") return text.match(/^(\d*)([.,]0+)?$/)?.[1] ?? null;
  return text;
}

function load(text) {
  const [header = [], ...rows] = rowsOf(text);
  const headings = header.map(name => name.toLowerCase().replace(" ", "_").replace("artifact", "artefact"));
  const lacking = [...naming, ...marking].find(name => !headings.includes(name) && !optional.includes(name));
  if (lacking) return `Nothing was loaded: the file has no "${lacking}" column.`;
  const cellsOf = (row, names) => names.map(name => understood(name, row[headings.indexOf(name)] ?? ""));
  const nameOf = values => values.join(", ").normalize();
  const byName = new Map(cards.map(card => [nameOf(valuesOf(card, naming)), card]));
  const wrong = rows.find(row => cellsOf(row, marking).includes(null));
  if (wrong) return `Nothing was loaded: the row "${wrong.join(", ")}" is not understood.`;
  const strangers = [], disputed = [];
  let loaded = 0;
  for (const row of rows) {
    const name = nameOf(cellsOf(row, naming)), card = byName.get(name), marks = cellsOf(row, marking), marked = marks.some(Boolean);
    if (!card && marked) strangers.push(name);
    if (!card) continue;
    // A file does not undo what has been marked here since the run.
    if (isChanged(card)) {
      if (marked && JSON.stringify(marks) !== marksOf(card)) disputed.push(card.querySelector("h2").textContent);
      continue;
    }
    setMarks(card, marks);
    remember(card);
    loaded += marked;
  }
  refresh(cards);
  return `Loaded ${count(loaded, "mark")}.`
    + (disputed.length ? ` Kept your own where the file differs, for ${disputed.length}: ${disputed.slice(0, 8).join(", ")}${disputed.length > 8 ? " and more" : ""}.` : "")
    + (strangers.length ? ` Left out ${strangers.length} for what is not on this page, such as ${strangers[0]}.` : "");
}

// The list, with its counts and filters.

const hasAny = marks => Object.values(marks).some(Boolean);
const filters = { "All": () => true, "To do": marks => !hasAny(marks), "Done": hasAny, ...groups };
const buttons = new Map(Object.keys(filters).map(name => [name, make("button", { onclick: () => { group = name; narrow(); } })]));
const entries = new Map(cards.map(card => {
  const line = make("div", { onclick: () => show(card) });
  line.append(make("span", { textContent: card.querySelector("h2").textContent }), make("span"));
  return [card, { line, text: card.querySelector("header").textContent }];
}));
let current, group = "All";

function refresh(changed) {
  for (const card of changed) {
    const entry = entries.get(card), values = valuesOf(card, marking);
    entry.marks = Object.fromEntries(marking.map((name, index) => [name, values[index]]));
    entry.line.className = hasAny(entry.marks) ? "marked" : "";
    entry.line.lastChild.textContent = hasAny(entry.marks) ? inWords(entry.marks) : card.dataset.hint;
  }
  const among = name => cards.filter(card => filters[name](entries.get(card).marks, card)).length;
  for (const [name, button] of buttons) button.textContent = `${name} ${among(name).toLocaleString("en")}`;
  Object.assign(byId("progress"), { max: cards.length, value: among("Done") });
}

// Only a change of filter narrows the list, so a card stays in it while it is being marked.
function narrow() {
  const sought = byId("filter").value.toLowerCase();
  for (const [card, { line, text, marks }] of entries) {
    line.hidden = !filters[group](marks, card) || !`${text} ${Object.values(marks).join(" ")}`.toLowerCase().includes(sought);
  }
  for (const [name, button] of buttons) button.ariaPressed = name === group;
  if (!listed().includes(current)) show(listed()[0]);
}

const listed = () => cards.filter(card => !entries.get(card).line.hidden);
const after = (step = 1) => listed()[listed().indexOf(current) + step];

function show(card) {
  if (current) [current.hidden, entries.get(current).line.ariaCurrent] = [true, false];
  if (!(current = card)) return;
  [card.hidden, entries.get(card).line.ariaCurrent] = [false, true];
  entries.get(card).line.scrollIntoView({ block: "nearest" });
  for (const image of after()?.querySelectorAll("img") ?? []) image.loading = "eager";
}

function move(step) {
  document.activeElement.blur();
  show(after(step) ?? current);
}

// The keyboard.

function press(key) {
  const { seen } = current.elements, field = [...current.elements, byId("save")].find(each => each.dataset.key === key);
  const step = { arrowdown: 1, arrowright: 1, " ": 1, arrowup: -1, arrowleft: -1 }[key];
  if (key === " " && seen && !seen.checked) seen.click();
  if (step) move(step);
  else if (key === "u") show([...listed().slice(listed().indexOf(current) + 1), ...listed()].find(card => !isMarked(card)) ?? current);
  else if (key === "z") current.querySelector("[data-enlarge]")?.click();
  else if (field?.matches("[type=text], select")) field.focus();
  else if (field) {
    field.click();
    current.elements[field.dataset.then]?.focus();
  } else return false;
  return true;
}

addEventListener("keydown", event => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || !key || !current || byId("enlarged").open) return;
  if (target.matches("[type=text], [type=search], select")) {
    if (key === "Escape" || key === "Enter") target.blur();
    if (key === "Enter" && target.form) move(1);
  } else if (press(key.toLowerCase())) event.preventDefault();
});

byId("groups").append(...buttons.values());
byId("list").append(...[...entries.values()].map(entry => entry.line));
recall();
// Work goes on where it stopped.
show(cards.find(card => !isMarked(card)) ?? cards[0]);
narrow();
addEventListener("storage", recall);
addEventListener("beforeunload", event => onlyOnThePage && event.preventDefault());
for (const card of cards) {
  card.oninput = () => { remember(card); refresh([card]); };
  card.onsubmit = event => event.preventDefault();
}
byId("filter").oninput = narrow;
byId("choose").onclick = () => byId("load").click();
byId("load").onchange = async ({ target }) => {
  say(load(await target.files[0].text()));
  target.value = "";
};
byId("save").onclick = () => {
  const columns = [...naming, ...marking];
  saveTable(file, [columns, ...cards.map(card => valuesOf(card, columns))]);
  say(`Saved ${count(cards.filter(isMarked).length, "mark")}.`);
  onlyOnThePage = false;
};
