// One patient's slides, patterns and scores. patients.py gives `data`.
const MOST_TERMS = 7, MOST_PATTERNS = 8, BINS = 40;
const who = document.getElementById("who"), percent = share => `${share > 0 && share < 0.005 ? "<1" : Math.round(100 * share)}%`;

function make(tag, fields, ...children) {
  const element = Object.assign(document.createElement(tag), fields);
  element.append(...children.flat().filter(child => child || child === 0));
  return element;
}

const soft = text => make("p", { className: "soft" }, text);
const signed = value => `${value <= -0.005 ? "−" : value >= 0.005 ? "+" : ""}${Math.abs(value).toFixed(2)}`;

function mention(cluster) {
  const { title, colour } = data.clusters[cluster], href = `#cluster-${cluster}`, linked = document.getElementById(href.slice(1));
  return make(linked ? "a" : "span", { className: "chip", style: `--colour: ${colour}`, href }, title);
}

function picture(src, alt, fields = {}) {
  const image = make("img", { src, alt, tabIndex: 0 });
  Object.assign(image.dataset, { enlarge: "", ...fields });
  image.onerror = () => image.replaceWith(soft("This picture is in the results folder, which is not beside this page."));
  return image;
}

function tileOf(cluster) {
  const own = data.clusters[cluster].tile, typical = document.getElementById(`tile-${cluster}-1`);
  return own ? picture(own, "A tile of this patient's") : typical && picture(typical.src, "A typical tile", typical.dataset);
}

const shares = rows => make("div", { className: "shares" }, make("table", {}, rows.map(([name, share], _, all) => make("tr", {},
  make("td", {}, name),
  make("td", {}, make("span", { className: "share", style: `width: ${8 * share / all[0][1]}rem` }), percent(share))))));

function tissue({ slides, counts }) {
  const total = counts.reduce((sum, count) => sum + count, 0);
  const mix = counts.map((count, cluster) => [cluster, count / total]).filter(([, share]) => share).sort((a, b) => b[1] - a[1]);
  return make("div", {},
    slides.filter(each => each.pictures.length).flatMap(({ id, pictures }) => [
      make("h4", {}, `Slide ${id}`),
      make("div", { className: "pair" }, pictures.map(([name, source]) => make("figure", {}, picture(source, name, { slide: id }), make("figcaption", {}, name)))),
    ]),
    total > 0 && [
      make("h4", {}, `The patterns of ${total.toLocaleString("en")} tiles`),
      make("div", { className: "mix" }, mix.map(([cluster, share]) =>
        make("span", { style: `flex: ${share}; background: ${data.clusters[cluster].colour}`, title: data.clusters[cluster].title }))),
      shares(mix.slice(0, MOST_PATTERNS).map(([cluster, share]) => [mention(cluster), share])),
      mix.length > MOST_PATTERNS && soft(`And ${mix.length - MOST_PATTERNS} more.`),
    ]);
}

// Each dot is one percentile of the training patients.
function againstTheCohort(score, percentiles) {
  const [low, high] = [Math.min(score, percentiles[0]), Math.max(score, percentiles.at(-1))];
  const along = value => 0.08 + 0.84 * (value - low) / (high - low || 1), bins = Array.from({ length: BINS }, () => make("div"));
  percentiles.forEach((value, rank) => bins[Math.floor(BINS * along(value))].append(make("span", { style: `background: var(--${rank < 50 ? "down" : "up"})` })));
  return [
    make("div", { className: "dots" }, bins, make("b", { style: `left: ${100 * along(score)}%` })),
    make("div", { className: "ticks" }, ["← Lower risk", "Each dot is 1% of the training patients", "Higher risk →"].map(text => make("span", {}, text))),
  ];
}

// Each bar starts where the last one ended, so they lead from the average patient to this one.
function waterfall({ total, usual, terms, appearance, covariates, scale, sides }) {
  const rest = terms.slice(MOST_TERMS), steps = [
    ...terms.slice(0, MOST_TERMS).map(([cluster, above, effect]) =>
      [[mention(cluster), make("div", { className: "soft" }, `${above ? "More" : "Less"} than usual`)], effect, tileOf(cluster)]),
    [`${rest.length} other pattern${rest.length === 1 ? "" : "s"}`, rest.reduce((sum, term) => sum + term[2], 0)],
    ["How the tiles differ from their patterns' usual look", appearance],
    ["Clinical covariates", covariates],
  ].filter(([, effect]) => effect);
  const ends = steps.reduce((sums, [, effect]) => [...sums, sums.at(-1) + effect], [usual]);
  const low = Math.min(...ends), along = value => 98 * (value - low) / (Math.max(...ends) - low || 1);
  const line = (name, from, to, value, tile) => make("tr", {}, make("td", {}, tile), make("td", {}, name), make("td", {}, make("span", {
    style: `left: ${along(Math.min(from, to))}%; width: ${Math.abs(along(to) - along(from))}%; background: var(--${to > from ? "up" : to < from ? "down" : "ink"})`,
  })), make("td", {}, make("data", { value }, signed(value))));
  return [
    make("h4", {}, `What makes up the ${scale}`),
    make("table", { className: "terms" },
      make("tr", {}, make("th"), make("th"), make("th", {}, make("div", { className: "ticks" }, make("span", {}, `← ${sides[0]}`), make("span", {}, `${sides[1]} →`))), make("th")),
      line("The average training patient", usual, usual, usual),
      steps.map(([name, effect, tile], step) => line(name, ends[step], ends[step + 1], effect, tile)),
      line("This patient", total, total, total)),
  ];
}

function outcome(result) {
  const { title, call, slide_id, arm, score, percentile, survival, incidence, probabilities, breakdown, caveat } = result;
  const when = time => data.unit ? `${time} ${data.unit}` : `time ${time}`;
  const chances = Object.entries(survival ?? incidence ?? {}).sort((a, b) => a[0] - b[0])
    .map(([time, chance]) => `${chance === null ? "not estimable" : percent(chance)} at ${when(time)}`);
  return make("div", { className: "result" },
    make("h3", {}, `${title}${slide_id ? ` of ${slide_id}` : ""}: ${call}`),
    data.doubts?.[title] && make("p", { className: "warning" }, data.doubts[title]),
    percentile && make("p", {}, `The risk is higher than that of ${percentile}% of the training patients.`),
    chances.length > 0 && make("p", {}, `${incidence ? "Cumulative incidence" : "Chance of survival"}: ${chances.join(", ")}.`),
    soft(`By the arm ${arm}. ${caveat ?? ""}`),
    data.percentiles[title] && againstTheCohort(score, data.percentiles[title]),
    probabilities && shares(Object.entries(probabilities).sort((a, b) => b[1] - a[1])),
    breakdown && waterfall(breakdown));
}

function show() {
  const patient = data.patients[who.selectedIndex];
  if (patient.cohort) document.getElementById("patient").textContent = `Patient ${patient.id}`;
  document.getElementById("one").replaceChildren(
    ...patient.warnings.map(text => make("p", { className: "warning" }, text)), tissue(patient), make("div", {}, patient.results.map(outcome)));
}

who.append(...data.patients.map(({ id, cohort, results }) => new Option(`${id} (${cohort}, ${results[0].call})`)));
who.onchange = show;
show();
