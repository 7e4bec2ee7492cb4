// Pan and zoom a slide under its overlays. viewer.py gives `slides` and `scales`.
const [canvas, chosen, overlay, opacity, caption, legend, lacking, printed] =
  ["canvas", "slide", "layer", "opacity", "caption", "legend", "lacking", "printed"].map(id => document.getElementById(id));
const pen = canvas.getContext("2d"), make = (tag, fields) => Object.assign(document.createElement(tag), fields);
const MOST_PIECES = 60, ROOM_FOR_A_NUMBER = 22, ROOM_FOR_A_BORDER = 6;
// The level-0 point at the canvas's corner, and screen pixels for each level-0 pixel.
let slide, images, x, y, scale, width = 860, height = 520;
// The pointer on the canvas, the tile that was asked for, and the one cluster to show.
let pointer, marked, alone;

const layer = () => slide.layers[overlay.selectedIndex - 1];
const fitted = () => Math.min(width / slide.width, height / slide.height);

function loaded(source, what) {
  const onerror = () => lacking.textContent = `${what} is in the results folder, under ${source.split("/")[0]}/, which is not beside this page.`;
  if (!images.has(source)) images.set(source, Object.assign(new Image(), { src: source, onload: draw, onerror }));
  return images.get(source).naturalWidth ? images.get(source) : null;
}

async function unpack(layer) {
  const bytes = Uint8Array.from(atob(layer.packed), letter => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  layer.codes = new Uint16Array(await new Response(stream).arrayBuffer());
}

function paint(layer) {
  const { codes, across } = layer, { colours } = scales[layer.scale], pixels = new ImageData(across, codes.length / across);
  codes.forEach((code, at) => code && (!alone || code === alone) && pixels.data.set([...colours[code - 1], 255], 4 * at));
  layer.painted = make("canvas", { width: pixels.width, height: pixels.height });
  layer.painted.getContext("2d").putImageData(pixels, 0, 0);
}

function onScreen(left, top, across, down) {
  const [a, b, c, d] = [left - x, top - y, left + across - x, top + down - y].map(v => Math.round(v * scale));
  return [a, b, c - a, d - b];
}

const place = (image, ...box) => image && pen.drawImage(image, ...onScreen(...box));

function draw() {
  if (!slide) return;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  // The last pieces reach beyond the slide.
  pen.save();
  pen.rect(-x * scale, -y * scale, slide.width * scale, slide.height * scale);
  pen.clip();
  const overview = loaded(slide.overview, "The rest of this slide"), side = slide.side;
  // Over pink, no colour would match its place on the colour bar.
  if (scales[layer()?.scale]?.ticks && opacity.value > 0) pen.filter = "grayscale(1)";
  place(overview, 0, 0, slide.width, slide.height);
  const seen = slide.pieces.filter(([column, row]) =>
    (column + 1) * side > x && column * side < x + width / scale && (row + 1) * side > y && row * side < y + height / scale);
  if (overview && slide.width * scale > overview.naturalWidth && seen.length <= MOST_PIECES) {
    for (const [column, row] of seen) {
      place(loaded(`${slide.folder}/${column}_${row}.jpg`, "This view is blurred, since its fine detail"), column * side, row * side, side, side);
    }
  }
  if (marked) place(marked.image, ...marked.box);
  Object.assign(pen, { globalAlpha: opacity.value, imageSmoothingEnabled: false, filter: "none" });
  const { picture, painted, cell } = layer() ?? {};
  if (picture) place(loaded(picture, "This overlay"), 0, 0, slide.width, slide.height);
  if (painted) place(painted, 0, 0, painted.width * cell, painted.height * cell);
  if (painted && layer().scale === "clusters" && !alone && opacity.value > 0) drawClusters(layer());
  pen.restore();
  if (marked) Object.assign(pen, { lineWidth: 3, strokeStyle: "black" }).strokeRect(...onScreen(...marked.box));
  drawScaleBar(height - 12);
  readOut();
}

// Borders and numbers tell the clusters apart without their colours.
function drawClusters({ codes, across, cell }) {
  const px = cell * scale;
  if (px < ROOM_FOR_A_BORDER) return;
  Object.assign(pen, { globalAlpha: 1, fillStyle: "white", font: "600 12px sans-serif", textAlign: "center", textBaseline: "middle", lineWidth: 2.5, lineJoin: "round" });
  for (let row = Math.max(0, y / cell | 0); row < Math.min(codes.length / across, (y + height / scale) / cell); row++) {
    for (let column = Math.max(0, x / cell | 0); column < Math.min(across, (x + width / scale) / cell); column++) {
      const at = row * across + column, code = codes[at], [left, top, wide, high] = onScreen(column * cell, row * cell, cell, cell);
      if (!code) continue;
      if (column && codes[at - 1] !== code) pen.fillRect(left, top, 1, high);
      if (row && codes[at - across] !== code) pen.fillRect(left, top, wide, 1);
      if (px < ROOM_FOR_A_NUMBER) continue;
      pen.strokeText(code - 1, left + 11, top + 11);
      pen.fillText(code - 1, left + 11, top + 11);
    }
  }
}

function drawScaleBar(base) {
  const um = scaleBarLength(160 * slide.mpp / scale), px = um / slide.mpp * scale;
  Object.assign(pen, { fillStyle: "white", font: "13px sans-serif" });
  pen.fillRect(6, base - 14, px + 76, 22);
  pen.fillStyle = "black";
  pen.fillRect(12, base - 5, px, 4);
  pen.fillText(um < 1000 ? `${um} µm` : `${um / 1000} mm`, px + 20, base + 2);
}

function readOut() {
  if (!slide) return;
  const { codes, across, cell, scale: kind } = layer() ?? {}, [atX, atY] = pointer ?? [width / 2, height / 2];
  const [column, row] = [x + atX / scale, y + atY / scale].map(v => Math.floor(v / cell));
  const reading = codes && column >= 0 && column < across && scales[kind].readings[codes[row * across + column] - 1];
  caption.textContent = codes ? `${pointer ? "At the pointer" : "At the centre"}: ${reading || "nothing"}` : "";
}

function drawLegend() {
  const { codes, scale: kind, name } = layer() ?? {}, { colours, readings, ticks, meaning } = scales[kind] ?? {};
  const note = textContent => make("p", { className: "soft", textContent });
  printed.textContent = `${slide.id}${name ? `, with the overlay “${name}”` : ""}.`;
  legend.replaceChildren();
  if (ticks) {
    const marks = make("div", { className: "ticks" });
    marks.append(...ticks.map(textContent => make("span", { textContent })));
    const bar = make("div", { className: "scale", style: `background: linear-gradient(90deg, ${colours.map(rgb => `rgb(${rgb})`)})` });
    legend.append(make("b", { textContent: name }), bar, marks, note(`${meaning} It is from the fold that held the slide out, if one did.`));
  } else if (codes) {
    const counts = new Map(), total = codes.filter(Boolean).length;
    for (const code of codes) code && counts.set(code, (counts.get(code) ?? 0) + 1);
    const only = code => () => { alone = code; paint(layer()); draw(); };
    legend.append(note("Point at a name to see only that cluster."), ...[...counts].sort((a, b) => b[1] - a[1]).map(([code, count]) => make("a", {
      className: "chip", href: `#cluster-${code - 1}`, style: `--colour: rgb(${colours[code - 1]})`,
      textContent: `${readings[code - 1]} (${Math.round(100 * count / total) || "<1"}%)`,
      onpointerenter: only(code), onfocus: only(code), onpointerleave: only(0), onblur: only(0),
    })));
  }
  if (!slide.folder) legend.append(note(`Only the outlined tile is in full detail. For all of this slide, run with --show_slides ${slide.id}.`));
}

function zoom(factor, [atX, atY] = [width / 2, height / 2]) {
  if (!slide) return;
  const next = Math.min(Math.max(scale * factor, fitted() / 2), Math.max(4 * 512 / slide.side, fitted(), scale));
  [x, y, scale] = [x + atX / scale - atX / next, y + atY / scale - atY / next, next];
  draw();
}

function pan(right, down) {
  [x, y] = [x + right / scale, y + down / scale];
  draw();
}

function look(atX, atY, closeness) {
  [scale, x, y] = [closeness, atX - width / 2 / closeness, atY - height / 2 / closeness];
  draw();
}

function showWhole() {
  if (slide) look(slide.width / 2, slide.height / 2, fitted());
}

async function showLayer() {
  const shown = layer();
  alone = 0;
  if (shown?.packed) paint(shown.codes ? shown : await unpack(shown).then(() => shown));
  drawLegend();
  draw();
}

function open(wanted) {
  [slide, images, marked, lacking.textContent] = [slides[chosen.selectedIndex], new Map(), null, ""];
  const names = ["None", ...slide.layers.map(each => each.name)];
  overlay.replaceChildren(...names.map(name => new Option(name)));
  overlay.value = names.includes(wanted) ? wanted : names[1] ?? "None";
  showWhole();
  showLayer();
}

// A gallery's tile may be of any slide. Of most, the results folder has only an overview.
window.viewTile = image => {
  const { slide: id, file, um, place } = image.dataset, [left, top, side, across, down] = place.split(",").map(Number);
  if (!slides.some(each => each.id === id)) {
    const layers = [{ name: "Clusters", picture: `atlas/maps/${file}.jpg` }];
    slides.push({ id, width: across, height: down, mpp: um / side, overview: `zoom/${file}.jpg`, side: 2 * side, pieces: [], layers });
    chosen.append(new Option(id));
  }
  chosen.selectedIndex = slides.findIndex(each => each.id === id);
  open("None");
  marked = { image, box: [left, top, side, side] };
  look(left + side / 2, top + side / 2, Math.min(height / side / 3, slide.folder ? Infinity : 8 * fitted()));
  location.hash = "viewer";
};

chosen.onchange = () => open(overlay.value);
overlay.onchange = showLayer;
opacity.oninput = draw;
document.getElementById("closer").onclick = () => zoom(2);
document.getElementById("farther").onclick = () => zoom(1 / 2);
document.getElementById("whole").onclick = showWhole;
canvas.onwheel = event => {
  event.preventDefault();
  // A pinch comes as small steps with the control key, and a mouse may count in lines or pages.
  const px = event.deltaY * [1, 33, 400][event.deltaMode] * (event.ctrlKey ? 4 : 1);
  zoom(2 ** Math.max(-1, Math.min(1, -px / 300)), [event.offsetX, event.offsetY]);
};
canvas.onpointerdown = event => canvas.setPointerCapture(event.pointerId);
canvas.onpointermove = event => {
  pointer = [event.offsetX, event.offsetY];
  event.buttons ? pan(-event.movementX, -event.movementY) : readOut();
};
canvas.onpointerleave = () => { pointer = null; readOut(); };
canvas.onkeydown = event => {
  const step = { ArrowLeft: [-80, 0], ArrowRight: [80, 0], ArrowUp: [0, -80], ArrowDown: [0, 80] }[event.key];
  const factor = { "+": 2, "=": 2, "-": 1 / 2 }[event.key];
  if (event.ctrlKey || event.metaKey || !(step || factor)) return;
  event.preventDefault();
  step ? pan(...step) : zoom(factor);
};
// On paper the canvas keeps the shape that it had on the screen.
new ResizeObserver(() => {
  if (!canvas.clientWidth || matchMedia("print").matches) return;
  const view = slide && [x + width / 2 / scale, y + height / 2 / scale, scale], whole = slide && scale === fitted();
  [width, height] = [canvas.clientWidth, canvas.clientHeight];
  if (slide) whole ? showWhole() : look(...view);
}).observe(canvas);

chosen.append(...slides.map(each => new Option(each.id)));
if (slides.length) open();
else lacking.textContent = "No slide was prepared for this viewer. A tile of any pattern's card opens here, at its place.";
