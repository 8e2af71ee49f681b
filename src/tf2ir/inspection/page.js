// The tabs, the side panel, the list of matches and the keyboard.

const MOST_LISTED = 200;
const LONGEST_NAME = 88;
const data = JSON.parse(byId("data").textContent);
const panel = byId("panel");

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function button(text, className, onclick) {
  return Object.assign(element("button", text, className), { onclick, title: text });
}

// Tabs

function show(drawing) {
  const [former, { boxes }] = [state.selected, drawing];
  const output = former && boxes.find((box) => box.title === "output" && former.title === "output" && box.name === former.name);
  const same = output || former?.nodes.map((node) => leaderOf(node, drawing)).find(Boolean);
  if (!drawing.scopes) foldToFit(boxes, (drawing.scopes = findScopes(boxes)));
  Object.assign(state, { drawing, selected: null, matches: null });
  for (const tab of byId("tabs").children) tab.setAttribute("aria-pressed", tab.textContent === drawing.title);
  byId("folding").hidden = !drawing.scopes.length;
  byId("legend").replaceChildren(...legend(boxes));
  lay(arrange(boxes));
  camera.zoom = Math.max(widthZoom(), 0.75);
  moveTo(Math.min((state.size.width - viewport.clientWidth / camera.zoom) / 2, 0), 0);
  if (boxes.length) reveal(state.items.find((item) => item.row === 0));
  showMatches(typed());
  const trouble = boxes.find(isFirstFault) ?? ["unsupported", "refused"].map((kind) => boxes.find((box) => box.kind === kind)).find(Boolean);
  goTo(same ?? trouble);
}

function legend(boxes) {
  const counted = Map.groupBy(boxes.filter((box) => box.counted_as), (box) => box.counted_as);
  return [...counted].map(([label, alike]) => {
    const text = `${alike.length} ${alike.length > 1 ? label : label.replace(/^(layer|transpose)s$/, "$1")}`;
    // A fault that lies in no single layer turns a matching layer's box red.
    const { kind } = alike.find((box) => !isFirstFault(box)) ?? alike[0];
    return button(text, kind, () => list(alike));
  });
}

// Folding

// `kept` stays where it is on the screen, as far as something still stands for it.
function refold(scopes, isFolded, kept = state.selected) {
  const first = (item) => shownFor(item.members && !item.isFolded ? item.members[0] : item);
  const [x, y] = kept ? [shownFor(kept).x - camera.x, shownFor(kept).y - camera.y] : [];
  for (const scope of scopes) scope.isFolded = isFolded;
  lay(arrange(state.drawing.boxes));
  const item = kept && first(kept);
  if (item) moveTo(item.x - x, item.y - y);
  else reveal(state.items.find((item) => item.row === 0));
  showMatches(state.matches);
  select(item);
}

function goTo(item) {
  const folded = item ? enclosing(item).filter((scope) => scope.isFolded) : [];
  if (folded.length) refold(folded, false, item);
  select(item);
  if (item && camera.zoom < LEAST_ZOOM_WITH_TEXT) zoomTo(0.75);
  if (item) reveal(item);
}

// The side panel

function links(items) {
  const characters = Math.floor((panel.clientWidth - 60) / 7.3);
  const label = (item) => `${item.title}  ${keepEnd(item.name, Math.max(characters - item.title.length, 20))}`;
  const listed = items.slice(0, MOST_LISTED).map((item) => Object.assign(button(label(item), "link", () => goTo(item)), { title: item.name }));
  return items.length > MOST_LISTED ? [...listed, element("pre", `and ${items.length - MOST_LISTED} more`)] : listed;
}

// A line is text, or text with the drawing and the box that it leads to.
function section([heading, lines]) {
  const toBox = (drawing, index) => {
    if (drawing !== state.drawing) show(drawing);
    goTo(drawing.boxes[index]);
  };
  const block = element("div", "");
  block.dataset.heading = heading;
  for (const line of lines) {
    if (Array.isArray(line)) block.appendChild(button(line[0], "link whole", () => toBox(data.drawings[line[1]], line[2])));
    else block.appendChild(element("pre", line, line.startsWith("tf2ir ") ? "command" : ""));
  }
  return [element("h3", heading), block];
}

// How far a narrow window's panel was scrolled before the details came in at its top.
let scrollWithoutDetails = 0;

function select(item = null) {
  const [details, focused, former] = [byId("details"), document.activeElement, state.selected];
  const isScrolledAway = panel.contains(focused) && panel.scrollHeight > panel.clientHeight;
  if (details.hidden) scrollWithoutDetails = panel.scrollTop;
  state.selected = item;
  details.hidden = !item;
  draw();
  if (details.contains(focused) || isScrolledAway) (item ? details : viewport).focus({ preventScroll: true });
  if (item) showDetails(item);
  if (item || former) panel.scrollTop = item ? 0 : scrollWithoutDetails;
}

function showDetails(item) {
  const close = Object.assign(button("×", "close", () => select()), { ariaLabel: "Close", title: "Close (Escape)" });
  const folds = enclosing(item).map((scope) => button(`Fold ${keepEnd(scope.name, 50)}`, "link", () => refold([scope], true)));
  if (item.members) folds.unshift(button("Unfold", "link", () => refold([item], false)));
  const lists = [["Reads", links(item.reads)], ["Read by", links(item.users)], ["Scopes", folds]];
  const facts = [[item.members ? "Holds" : "Type", item.type], ...item.settings, ...item.facts];
  if (item.name.length > LONGEST_NAME) facts.push(["Whole name", item.name]);
  byId("details").replaceChildren(
    close,
    element("h2", item.title),
    element("pre", keepEnd(item.name, LONGEST_NAME)),
    ...facts.flatMap(([heading, text]) => [element("h3", heading), element("pre", text)]),
    ...lists.flatMap(([heading, buttons]) => (buttons.length ? [element("h3", heading), ...buttons] : [])),
  );
  byId("details").scrollTop = 0;
}

// Searching

function typed(drawing = state.drawing) {
  const query = byId("search").value.trim();
  return query ? search(query, drawing) : null;
}

// The passes remove some of the source's nodes, and add others.
function matchesElsewhere() {
  const others = data.drawings.filter((drawing) => drawing !== state.drawing && typed(drawing)?.length);
  const goThere = (drawing) => {
    select();
    show(drawing);
    goToMatch(1);
  };
  return others.map((drawing) => button(`${typed(drawing).length} found on the tab ${drawing.title}`, "offer", () => goThere(drawing)));
}

function showMatches(matches) {
  Object.assign(state, { matches, marked: new Set(matches?.map(shownFor)) });
  scene.classList.toggle("searching", Boolean(matches));
  byId("count").textContent = matches ? `${matches.length} found` : "";
  byId("steps").hidden = !matches?.length;
  const listed = matches?.length ? links(matches) : matchesElsewhere();
  byId("matches").hidden = !listed.length;
  byId("matches").replaceChildren(...listed);
  byId("matches").scrollTop = 0;
  drawOverview();
  draw();
}

function list(boxes) {
  byId("search").value = "";
  showMatches(boxes);
  goToMatch(1);
}

function goToMatch(direction) {
  const { matches, selected } = state;
  if (!matches?.length) return;
  const now = matches.indexOf(selected);
  const next = now < 0 && direction < 0 ? matches.length - 1 : (now + direction + matches.length) % matches.length;
  goTo(matches[next]);
  byId("count").textContent = `${next + 1} of ${matches.length}`;
}

// The keyboard

// Where the last step along an edge started, and where it could have led.
let [cameFrom, choices] = [null, []];

function follow(edges) {
  const { selected, items, matches } = state;
  viewport.focus();
  if (!selected) return goTo(matches?.[0] ?? items.find((item) => item.row === 0));
  if (!selected[edges].length) return;
  choices = selected[edges].toSorted((a, b) => a.column - b.column || a.row - b.row);
  goTo(choices.find((item) => item === cameFrom) ?? choices.find((item) => item.column === selected.column) ?? choices[0]);
  cameFrom = selected;
}

function sidestep(direction) {
  const { selected, items } = state;
  if (!selected) return moveBy(direction * CELL.width, 0);
  const isChoice = choices.length > 1 && choices.includes(selected);
  const beside = isChoice ? choices : items.filter((item) => item.row === selected.row).sort((a, b) => a.column - b.column);
  goTo(beside.at((beside.indexOf(selected) + direction) % beside.length));
}

function dismiss() {
  viewport.focus();
  if (state.selected) return select();
  byId("search").value = "";
  showMatches(null);
}

const KEYS_ANYWHERE = { ArrowUp: () => follow("reads"), ArrowDown: () => follow("users"), Escape: dismiss };
const KEYS = {
  "/": () => byId("search").select(),
  ArrowLeft: () => sidestep(-1),
  ArrowRight: () => sidestep(1),
  n: () => goToMatch(1),
  N: () => goToMatch(-1),
  t: () => show(data.drawings[(data.drawings.indexOf(state.drawing) + 1) % data.drawings.length]),
  u: () => state.selected?.members && refold([state.selected], false),
  f: () => state.selected?.parent && refold([state.selected.parent], true),
  "+": () => zoomTo(camera.zoom * 1.3),
  "-": () => zoomTo(camera.zoom / 1.3),
  0: fitWidth,
  PageUp: () => moveBy(0, -0.9 * viewport.clientHeight),
  PageDown: () => moveBy(0, 0.9 * viewport.clientHeight),
};
const SCROLLING_KEYS = /^(Arrow|Page)/;
document.onkeydown = (event) => {
  if (panel.contains(event.target) && SCROLLING_KEYS.test(event.key)) return;
  const isTyping = event.target === byId("search");
  const action = KEYS_ANYWHERE[event.key] ?? (isTyping ? event.key === "Enter" && (() => goToMatch(event.shiftKey ? -1 : 1)) : KEYS[event.key]);
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
};

// Wiring

byId("search").oninput = () => {
  select();
  showMatches(typed());
  panel.scrollTop = 0;
  if (state.matches?.length) reveal(shownFor(state.matches[0]));
};
viewport.onclick = (event) => {
  if (dragged < 4) select(itemUnder(event));
};
viewport.ondblclick = (event) => {
  if (itemUnder(event)?.members) refold([itemUnder(event)], false, itemUnder(event));
};
byId("next").onclick = KEYS.n;
byId("previous").onclick = KEYS.N;
byId("zoom-in").onclick = KEYS["+"];
byId("zoom-out").onclick = KEYS["-"];
byId("zoom-fit").onclick = fitWidth;
byId("unfold-all").onclick = () => refold(state.drawing.scopes, false);
// A scope that holds nearly everything, such as the model's own, would fold into a picture of nothing.
byId("fold-all").onclick = () => refold(state.drawing.scopes.filter((scope) => scope.isBody || scope.members.length < 0.8 * state.drawing.boxes.length), true);

document.title = `${data.model} · tf2ir`;
Object.assign(byId("model"), { textContent: keepEnd(data.model, innerWidth > 500 ? 26 : 20), title: data.model });
byId("summary").prepend(...data.sections.flatMap(section));
byId("tabs").append(...data.drawings.map((drawing) => button(drawing.title, "", () => show(drawing))));
show(data.drawings[0]);
new ResizeObserver(() => (state.selected ? reveal(state.selected) : moveBy(0, 0))).observe(viewport);
