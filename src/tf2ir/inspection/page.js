"use strict";
// Names come from the model, so they reach the page only through textContent.

const BOX = { width: 236, height: 56 };
const CELL = { width: 256, height: 84 };
const MARGIN = 28;
const CHARACTERS = 33;
const MOST_LISTED = 200;
const KINDS = {
  fault: "fault",
  unsupported: "unsupported",
  drift: "drift",
  ok: "matches; yellower is nearer the tolerance",
  unchecked: "not compared",
  layer: "conv or matrix product",
  transpose: "transpose",
  end: "input or output",
};

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const viewport = byId("viewport");
const svg = byId("graph");
const state = { boxes: [], edges: [], size: {}, drawn: {}, zoom: 1, matches: [], selected: null };

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function button(text, className, onclick) {
  return Object.assign(element("button", text, className), { onclick });
}

function shape(parent, tag, attributes, text = "") {
  const made = document.createElementNS(svg.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return parent.appendChild(made);
}

const keepStart = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const keepEnd = (text, most) => (text.length > most ? `…${text.slice(1 - most)}` : text);

// Drawing

function edgePath({ from, to, entry }) {
  const [x0, y0, y1] = [from.x + BOX.width / 2, from.y + BOX.height, to.y];
  const x1 = to.x + BOX.width / 2 + entry;
  const gap = CELL.height - BOX.height;
  const arrow = `M${x1 - 3.5} ${y1 - 6}l3.5 5l3.5 -5`;
  if (to.row <= from.row) {
    const side = from.x + (BOX.width + CELL.width) / 2;
    return `M${x0} ${y0}v${gap / 2}H${side}V${y1 - gap / 2}H${x1}V${y1}${arrow}`;
  }
  return `M${x0} ${y0}V${y1 - gap}C${x0} ${y1 - gap / 3} ${x1} ${y1 - gap} ${x1} ${y1 - 5}V${y1}${arrow}`;
}

function edgesInto(box) {
  const sources = box.reads.toSorted((a, b) => a.column - b.column);
  const spacing = Math.min(22, BOX.width / sources.length);
  const straight = sources.findIndex((source) => source.column === box.column);
  const middle = straight >= 0 && sources.length < 6 ? straight : (sources.length - 1) / 2;
  return sources.map((from, place) => ({ from, to: box, entry: (place - middle) * spacing }));
}

const isLit = (edge) => edge.from === state.selected || edge.to === state.selected;

function drawEdge(edge) {
  const path = shape(svg, "path", { d: edgePath(edge), class: "edge" });
  path.classList.toggle("loop", edge.to.row <= edge.from.row);
  path.classList.toggle("lit", isLit(edge));
}

function drawBox(box) {
  const group = shape(svg, "g", { class: `box ${box.kind}`, transform: `translate(${box.x} ${box.y})` });
  group.classList.toggle("match", box.isMatch);
  group.classList.toggle("selected", box === state.selected);
  group.style.setProperty("--heat", box.heat);
  shape(group, "rect", BOX);
  shape(group, "text", { x: 9, y: 18, class: "title" }, keepStart(box.title, 29 - box.badge.length));
  shape(group, "text", { x: 9, y: 33, class: "name" }, keepEnd(box.name, CHARACTERS));
  shape(group, "text", { x: 9, y: 48, class: "type" }, keepStart(box.type, CHARACTERS));
  if (box.badge) shape(group, "text", { x: BOX.width - 8, y: 17, class: "badge" }, box.badge);
  group.onclick = () => select(box);
}

// The part of the graph that is in view, widened on each side by a number of screens.
function inView(screens) {
  const span = (start, length) => [start - screens * length, start + (1 + screens) * length].map((at) => at / state.zoom);
  const [left, right] = span(viewport.scrollLeft, viewport.clientWidth);
  const [top, bottom] = span(viewport.scrollTop, viewport.clientHeight);
  return { left, right, top, bottom };
}

// Only what is near the view is drawn, so a graph of any size stays quick.
function draw() {
  const { left, right, top, bottom } = (state.drawn = inView(1));
  const isNear = (a, b) =>
    Math.min(a.x, b.x) < right &&
    Math.max(a.x, b.x) + CELL.width > left &&
    Math.min(a.y, b.y) - CELL.height < bottom &&
    Math.max(a.y, b.y) + CELL.height > top;
  const edges = state.edges.filter((edge) => isNear(edge.from, edge.to));
  svg.replaceChildren();
  edges.sort((a, b) => isLit(a) - isLit(b)).forEach(drawEdge);
  state.boxes.filter((box) => isNear(box, box)).forEach(drawBox);
  drawOverview();
}

function followView() {
  const [view, { drawn }] = [inView(0), state];
  const isCovered = view.left >= drawn.left && view.right <= drawn.right && view.top >= drawn.top && view.bottom <= drawn.bottom;
  if (isCovered) drawOverview();
  else draw();
}

function show(drawing) {
  const boxes = drawing.boxes.map((box) => ({
    ...box,
    x: MARGIN + box.column * CELL.width,
    y: MARGIN + box.row * CELL.height,
    words: [box.title, box.name, box.type, box.badge, ...box.facts.map((fact) => fact[1])].join("\n").toLowerCase(),
    users: [],
    isMatch: false,
  }));
  for (const box of boxes) {
    box.reads = [...new Set(box.sources)].map((place) => boxes[place]);
    for (const source of box.reads) source.users.push(box);
  }
  const furthest = (key) => boxes.reduce((most, box) => Math.max(most, box[key]), 0);
  const size = { width: furthest("x") + BOX.width + MARGIN, height: furthest("y") + BOX.height + MARGIN };
  Object.assign(state, { boxes, edges: boxes.flatMap(edgesInto), size, matches: [], selected: null });
  svg.setAttribute("viewBox", `0 0 ${size.width} ${size.height}`);
  for (const tab of byId("tabs").children) tab.setAttribute("aria-pressed", tab.textContent === drawing.title);
  byId("details").hidden = true;
  showLegend();
  zoomTo(Math.max(widthZoom(), 0.75));
  search();
  const trouble = boxes.find((box) => box.badge === "first fault") ?? boxes.find((box) => box.kind === "unsupported");
  if (trouble) select(trouble);
  if (boxes.length) reveal(trouble ?? boxes.find((box) => box.row === 0));
}

function showLegend() {
  const entries = Object.entries(KINDS).flatMap(([kind, meaning]) => {
    const boxes = state.boxes.filter((box) => box.kind === kind);
    const list = () => {
      byId("search").value = "";
      showMatches(boxes);
      step(1);
    };
    return boxes.length ? [button(`${boxes.length} ${meaning}`, kind, list)] : [];
  });
  byId("legend").replaceChildren(...entries);
}

function drawOverview() {
  const canvas = byId("overview");
  const pen = canvas.getContext("2d");
  const [across, down] = [canvas.width / state.size.width, canvas.height / state.size.height];
  const mark = (box, colour, least) => {
    pen.fillStyle = colour;
    pen.fillRect(box.x * across, box.y * down, Math.max(BOX.width * across, least), Math.max(BOX.height * down, least));
  };
  pen.clearRect(0, 0, canvas.width, canvas.height);
  for (const box of state.boxes) mark(box, "#c9cfd8", 1);
  for (const kind of ["drift", "unsupported", "fault"]) {
    const entry = byId("legend").querySelector(`.${kind}`);
    const colour = entry && getComputedStyle(entry).getPropertyValue("--outline");
    for (const box of state.boxes) if (box.kind === kind) mark(box, colour, 5);
  }
  for (const box of state.matches) mark(box, "#1a56db", 4);
  const scale = canvas.height / viewport.scrollHeight;
  pen.fillStyle = "#1a56db30";
  pen.fillRect(0, viewport.scrollTop * scale, canvas.width, Math.max(viewport.clientHeight * scale, 6));
}

// Moving about

const widthZoom = () => Math.min((viewport.clientWidth - 16) / state.size.width, 1);

function zoomTo(zoom) {
  const middle = (start, length, whole) => (start + length / 2) / whole;
  const x = middle(viewport.scrollLeft, viewport.clientWidth, viewport.scrollWidth);
  const y = middle(viewport.scrollTop, viewport.clientHeight, viewport.scrollHeight);
  state.zoom = Math.min(Math.max(zoom, 0.05), 2.5);
  svg.setAttribute("width", state.size.width * state.zoom);
  svg.setAttribute("height", state.size.height * state.zoom);
  centre(x * viewport.scrollWidth, y * viewport.scrollHeight);
  draw();
}

function centre(x, y) {
  viewport.scrollTo(x - viewport.clientWidth / 2, y - viewport.clientHeight / 2);
  followView();
}

function reveal(box) {
  centre((box.x + BOX.width / 2) * state.zoom, (box.y + BOX.height / 2) * state.zoom);
}

// The side panel

function links(boxes) {
  const listed = boxes.slice(0, MOST_LISTED).map((box) =>
    button(`${box.title}  ${keepEnd(box.name, 56 - Math.min(box.title.length, 30))}`, "link", () => {
      select(box);
      reveal(box);
    }),
  );
  return boxes.length > MOST_LISTED ? [...listed, element("pre", `and ${boxes.length - MOST_LISTED} more`)] : listed;
}

function facts(pairs) {
  return pairs.flatMap(([heading, text]) => [element("h3", heading), element("pre", text)]);
}

function section([heading, text]) {
  if (heading !== "convert") return [element("h3", heading), element("pre", text, heading === "layers" ? heading : "")];
  const lines = text.split("\n").map((line) => element("pre", line, line.startsWith("tf2ir ") ? "command" : ""));
  return [element("h3", heading), ...lines];
}

function select(box) {
  state.selected = box;
  draw();
  byId("details").hidden = !box;
  if (!box) return;
  const neighbours = [["Reads", box.reads], ["Read by", box.users]];
  byId("details").replaceChildren(
    element("h2", box.title),
    element("pre", box.name),
    ...facts([["Type", box.type], ...box.facts]),
    ...neighbours.flatMap(([heading, boxes]) => (boxes.length ? [element("h3", heading), ...links(boxes)] : [])),
  );
}

function showMatches(matches) {
  const found = new Set(matches);
  state.matches = matches ?? [];
  for (const box of state.boxes) box.isMatch = found.has(box);
  svg.classList.toggle("searching", Boolean(matches));
  byId("count").textContent = matches ? `${found.size} found` : "";
  byId("matches").hidden = !found.size;
  byId("matches").replaceChildren(...links(state.matches));
  draw();
}

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  showMatches(words.length ? state.boxes.filter((box) => words.every((word) => box.words.includes(word))) : null);
  if (state.matches.length) reveal(state.matches[0]);
}

function step(direction) {
  const { matches, selected } = state;
  if (!matches.length) return;
  const now = matches.indexOf(selected);
  const next = now < 0 && direction < 0 ? matches.length - 1 : (now + direction + matches.length) % matches.length;
  select(matches[next]);
  reveal(matches[next]);
  byId("count").textContent = `${next + 1} of ${matches.length}`;
}

// Wiring

byId("search").oninput = search;
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") step(event.shiftKey ? -1 : 1);
};
document.onkeydown = (event) => {
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  } else if (event.key === "Escape") {
    byId("search").value = "";
    search();
    select(null);
  }
};
byId("zoom-in").onclick = () => zoomTo(state.zoom * 1.3);
byId("zoom-out").onclick = () => zoomTo(state.zoom / 1.3);
byId("zoom-fit").onclick = () => zoomTo(widthZoom());
byId("overview").onclick = ({ offsetX, offsetY, target }) =>
  centre((offsetX / target.clientWidth) * viewport.scrollWidth, (offsetY / target.clientHeight) * viewport.scrollHeight);
viewport.onscroll = window.onresize = followView;
svg.onpointermove = (event) => {
  if (event.buttons === 1 && event.pointerType === "mouse") viewport.scrollBy(-event.movementX, -event.movementY);
};
viewport.addEventListener(
  "wheel",
  (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    zoomTo(state.zoom * Math.exp(-event.deltaY / 300));
  },
  { passive: false },
);

document.title = `${data.model} · tf2ir`;
Object.assign(byId("model"), { textContent: keepEnd(data.model, 40), title: data.model });
byId("summary").append(...data.sections.flatMap(section));
byId("tabs").append(...data.drawings.map((drawing) => button(drawing.title, "", () => show(drawing))));
show(data.drawings[0]);
