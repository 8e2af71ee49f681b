// Draws the part of the graph that is near the view, and moves the view. Names reach the page only through textContent.

const BOX = { width: 236, height: 56 };
const CELL = { width: 256, height: 84 };
const MARGIN = 28;
const CHARACTERS = 33;
const LEAST_ZOOM_WITH_TEXT = 0.35;

const byId = (id) => document.getElementById(id);
const viewport = byId("viewport");
const scene = byId("scene");
const state = { items: [], edges: [], size: {}, drawn: null, matches: null, marked: new Set(), selected: null };
// The point of the graph at the view's top left corner, and pixels to the graph's unit.
const camera = { x: 0, y: 0, zoom: 1 };

function shape(parent, tag, attributes, text = "") {
  const made = document.createElementNS(scene.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return parent.appendChild(made);
}

const keepStart = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const keepEnd = (text, most) => (text.length > most ? `…${text.slice(1 - most)}` : text);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function lay(items) {
  for (const item of items) Object.assign(item, { x: MARGIN + item.column * CELL.width, y: MARGIN + item.row * CELL.height });
  const furthest = (key) => items.reduce((most, item) => Math.max(most, item[key]), 0);
  const size = { width: furthest("x") + BOX.width + MARGIN, height: furthest("y") + BOX.height + MARGIN };
  Object.assign(state, { items, edges: items.flatMap(edgesInto), size, drawn: null });
}

function edgesInto(item) {
  const sources = item.reads.toSorted((a, b) => a.column - b.column);
  const spacing = Math.min(22, BOX.width / sources.length);
  const straight = sources.findIndex((source) => source.column === item.column);
  const middle = straight >= 0 && sources.length < 6 ? straight : (sources.length - 1) / 2;
  return sources.map((from, place) => ({ from, to: item, entry: (place - middle) * spacing }));
}

function edgePath({ from, to, entry }) {
  const [x0, y0, y1] = [from.x + BOX.width / 2, from.y + BOX.height, to.y];
  const x1 = to.x + BOX.width / 2 + entry;
  const gap = CELL.height - BOX.height;
  const arrow = `M${x1 - 3.5} ${y1 - 6}l3.5 5l3.5 -5`;
  if (to.row <= from.row) {
    const side = from.x + (BOX.width + CELL.width) / 2;
    return `M${x0} ${y0}v${gap / 2}H${side}V${y1 - gap / 2}H${x1}V${y1}${arrow}`;
  }
  // A far turn runs between two rows.
  if (Math.abs(x1 - x0) > 2 * CELL.width) return `M${x0} ${y0}V${y1 - gap / 2}H${x1}V${y1}${arrow}`;
  return `M${x0} ${y0}V${y1 - gap}C${x0} ${y1 - gap / 3} ${x1} ${y1 - gap} ${x1} ${y1 - 5}V${y1}${arrow}`;
}

const isLit = (edge) => edge.from === state.selected || edge.to === state.selected;

function drawEdge(edge) {
  const path = shape(scene, "path", { d: edgePath(edge), class: "edge" });
  path.classList.toggle("loop", edge.to.row <= edge.from.row);
  path.classList.toggle("lit", isLit(edge));
}

function drawBox(item) {
  const group = shape(scene, "g", { class: `box ${item.kind}`, transform: `translate(${item.x} ${item.y})` });
  group.classList.toggle("match", state.marked.has(item));
  group.classList.toggle("selected", item === state.selected);
  group.classList.toggle("folded", Boolean(item.members));
  group.style.setProperty("--heat", item.heat);
  shape(group, "rect", BOX);
  if (enclosing(item).some((scope) => scope.isBody)) shape(group, "path", { d: `M2.5 6V${BOX.height - 6}`, class: "inside" });
  shape(group, "text", { x: 9, y: 18, class: "title" }, keepStart(item.title, 29 - item.badge.length));
  shape(group, "text", { x: 9, y: 33, class: "name" }, keepEnd(item.name, CHARACTERS));
  shape(group, "text", { x: 9, y: 48, class: "type" }, keepStart(item.type, CHARACTERS));
  if (item.badge) shape(group, "text", { x: BOX.width - 8, y: 17, class: "badge" }, item.badge);
}

// From afar no text can be read, and a few paths stand for thousands of elements.
function drawFromAfar(items, edges) {
  const line = ({ from, to }) => `M${from.x + BOX.width / 2} ${from.y}V${to.y - 14}H${to.x + BOX.width / 2}v14`;
  shape(scene, "path", { d: edges.map(line).join(""), class: "far-edges" });
  const look = (item) => (item === state.selected || state.marked.has(item) ? "marked" : item.kind);
  for (const [kind, alike] of Map.groupBy(items, look)) {
    const d = alike.map(({ x, y }) => `M${x} ${y}h${BOX.width}v${BOX.height}h${-BOX.width}z`).join("");
    shape(scene, "path", { d, class: `far-boxes ${kind}` });
  }
}

// The part of the graph that is in view, widened on each side by a number of screens.
function inView(screens) {
  const [width, height] = [viewport.clientWidth / camera.zoom, viewport.clientHeight / camera.zoom];
  const [left, top] = [camera.x - screens * width, camera.y - screens * height];
  return { left, top, right: left + (1 + 2 * screens) * width, bottom: top + (1 + 2 * screens) * height };
}

function draw() {
  const isFar = camera.zoom < LEAST_ZOOM_WITH_TEXT;
  const { left, right, top, bottom } = (state.drawn = { ...inView(0.5), isFar });
  const spans = (a, b, low, high) => Math.min(a, b) < high && Math.max(a, b) > low;
  const across = (a, b) => spans(a.x, b.x, left - CELL.width, right);
  const down = (a, b) => spans(a.y, b.y, top - CELL.height, bottom + CELL.height);
  // An edge runs down its source's lane and then along the row above its user.
  const edges = state.edges.filter(({ from, to }) => (across(from, from) && down(from, to)) || (across(from, to) && down(to, to)));
  const items = state.items.filter((item) => across(item, item) && down(item, item));
  scene.replaceChildren();
  if (isFar) return drawFromAfar(items, edges);
  edges.sort((a, b) => isLit(a) - isLit(b)).forEach(drawEdge);
  items.forEach(drawBox);
}

function drawOverview() {
  const canvas = byId("overview");
  const pen = canvas.getContext("2d");
  const [across, down] = [canvas.width / state.size.width, canvas.height / state.size.height];
  const mark = (items, colour, least) => {
    pen.fillStyle = colour;
    for (const { x, y } of items) pen.fillRect(x * across, y * down, Math.max(BOX.width * across, least), Math.max(BOX.height * down, least));
  };
  pen.clearRect(0, 0, canvas.width, canvas.height);
  mark(state.items, "#c9cfd8", 1);
  for (const kind of TROUBLES.toReversed()) {
    mark(state.items.filter((item) => item.kind === kind), kind === "drift" ? "#c56a00" : "#cf2318", 5);
  }
  mark(state.marked, "#1a56db", 4);
}

// Moving about

// Some of the graph always stays in view.
function moveTo(x, y) {
  const [width, height, edge] = [viewport.clientWidth, viewport.clientHeight, 60].map((pixels) => pixels / camera.zoom);
  camera.x = clamp(x, Math.min(edge - width, 0), Math.max(state.size.width - edge, 0));
  camera.y = clamp(y, Math.min(edge - height, 0), Math.max(state.size.height - edge, 0));
  const [view, { drawn }] = [inView(0), state];
  const isCovered = drawn && view.left >= drawn.left && view.right <= drawn.right && view.top >= drawn.top && view.bottom <= drawn.bottom;
  if (!isCovered || drawn.isFar !== camera.zoom < LEAST_ZOOM_WITH_TEXT) draw();
  scene.setAttribute("transform", `scale(${camera.zoom}) translate(${-camera.x} ${-camera.y})`);
  const share = (length) => `${(100 * length) / state.size.height}%`;
  Object.assign(byId("window").style, { top: share(camera.y), height: share(height) });
}

const moveBy = (dx, dy) => moveTo(camera.x + dx / camera.zoom, camera.y + dy / camera.zoom);
const centre = (x, y) => moveTo(x - viewport.clientWidth / 2 / camera.zoom, y - viewport.clientHeight / 2 / camera.zoom);
const widthZoom = () => Math.min(viewport.clientWidth / state.size.width, 1);
const pointAt = (x, y) => [camera.x + x / camera.zoom, camera.y + y / camera.zoom];

// What lies under the pixel (x, y) of the view stays there.
function zoomTo(zoom, x = viewport.clientWidth / 2, y = viewport.clientHeight / 2) {
  const [fixedX, fixedY] = pointAt(x, y);
  camera.zoom = clamp(zoom, 0.02, 2.5);
  moveTo(fixedX - x / camera.zoom, fixedY - y / camera.zoom);
}

function fitWidth() {
  zoomTo(widthZoom());
  centre(state.size.width / 2, camera.y + viewport.clientHeight / 2 / camera.zoom);
}

// Brings an item into view, with the whole width of the graph if that fits.
function reveal(item) {
  const { left, right, top, bottom } = inView(0);
  if (item.x >= left && item.x + BOX.width <= right && item.y >= top && item.y + BOX.height <= bottom) return moveBy(0, 0);
  const x = state.size.width <= right - left + 1 ? state.size.width / 2 : item.x + BOX.width / 2;
  centre(x, Math.max(item.y + BOX.height / 2, (bottom - top) / 2));
}

function pixelOf(event) {
  const { left, top } = viewport.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

function itemUnder(event) {
  const [x, y] = pointAt(...pixelOf(event));
  return state.items.find((item) => x >= item.x && x <= item.x + BOX.width && y >= item.y && y <= item.y + BOX.height);
}

const pointers = new Map();
let dragged = 0;
viewport.onpointerdown = (event) => {
  pointers.set(event.pointerId, pixelOf(event));
  viewport.setPointerCapture(event.pointerId);
  dragged = 0;
};
viewport.onpointerup = viewport.onpointercancel = (event) => pointers.delete(event.pointerId);
viewport.onpointermove = (event) => {
  if (!pointers.has(event.pointerId)) return;
  const [[oldX, oldY], [x, y]] = [pointers.get(event.pointerId), pixelOf(event)];
  const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
  pointers.set(event.pointerId, [x, y]);
  dragged += Math.hypot(x - oldX, y - oldY);
  if (other) zoomTo((camera.zoom * Math.hypot(x - other[0], y - other[1])) / (Math.hypot(oldX - other[0], oldY - other[1]) || 1), ...other);
  else moveBy(oldX - x, oldY - y);
};
viewport.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    const [dx, dy] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 30 : 1));
    if (event.ctrlKey || event.metaKey) zoomTo(camera.zoom * Math.exp(-dy / 300), ...pixelOf(event));
    else if (event.shiftKey) moveBy(dx + dy, 0);
    else moveBy(dx, dy);
  },
  { passive: false },
);
byId("overview").onpointerdown = byId("overview").onpointermove = ({ buttons, offsetX, offsetY, target }) => {
  if (!buttons) return;
  const [x, y] = [(offsetX / target.clientWidth) * state.size.width, (offsetY / target.clientHeight) * state.size.height];
  const distance = (item) => Math.abs(item.y - y) + Math.abs(item.x - x) / 100;
  reveal(state.items.reduce((a, b) => (distance(b) < distance(a) ? b : a)));
};
