// Folds boxes into their scopes, and places what is left on a grid so that no edge crosses a box.

const MOST_UNFOLDED = 2000;
const FEW_UNFOLDED = 250;
const TROUBLES = ["fault", "unsupported", "refused", "drift"];
const isFirstFault = (box) => box.badge === "first fault";

// The scopes that hold two or more things, outermost first. Each box and scope gets its `parent`.
function findScopes(boxes) {
  const root = { inner: new Map(), own: [], members: [], path: [] };
  for (const box of boxes) {
    let scope = root;
    box.scope.forEach((name, depth) => {
      if (!scope.inner.has(name)) scope.inner.set(name, { inner: new Map(), own: [], members: [], path: [...scope.path, name] });
      scope = scope.inner.get(name);
      scope.members.push(box);
      scope.isBody ||= box.bodies.includes(depth);
    });
    scope.own.push(box);
  }
  const scopes = [];
  const queue = [[root, null]];
  for (const [scope, parent] of queue) {
    const isKept = scope.members.length > 1 && (scope.isBody || scope.inner.size + scope.own.length > 1);
    if (isKept) scopes.push(describeScope(scope, parent));
    for (const box of scope.own) box.parent = isKept ? scope : parent;
    for (const inner of scope.inner.values()) queue.push([inner, isKept ? scope : parent]);
  }
  return scopes;
}

function describeScope(scope, parent) {
  const { members, path, isBody } = scope;
  const trouble = TROUBLES.find((kind) => members.some((box) => box.kind === kind));
  const holder = isBody && members.findLast((box) => box.holds_bodies && box.scope.length === path.length);
  return Object.assign(scope, {
    parent,
    isFolded: Boolean(isBody),
    title: `⊞ ${holder ? holder.title : path.at(-1)}`,
    name: holder ? holder.name : path.join("/"),
    type: `${members.length} nodes`,
    kind: trouble ?? (isBody ? "body" : "scope"),
    badge: holder ? holder.badge : "",
    heat: 0,
    settings: holder ? holder.settings : [],
    facts: holder ? holder.facts : [],
    bodies: [],
    nodes: (holder || members.at(-1)).nodes,
  });
}

// Bodies start folded. In a large graph scopes do too, but for the outer ones that there is room for.
function foldToFit(boxes, scopes) {
  if (boxes.length <= MOST_UNFOLDED) return;
  let shown = [...boxes, ...scopes].filter((item) => !item.parent).length;
  for (const scope of scopes) {
    const more = scope.inner.size + scope.own.length - 1;
    scope.isFolded ||= Boolean(scope.parent?.isFolded) || shown + more > FEW_UNFOLDED;
    if (!scope.isFolded) shown += more;
  }
}

function enclosing(item) {
  const scopes = [];
  for (let scope = item.parent; scope; scope = scope.parent) scopes.push(scope);
  return scopes;
}

// What stands for a box or a scope in the drawing: itself, or the outermost folded scope around it.
const shownFor = (item) => enclosing(item).findLast((scope) => scope.isFolded) ?? item;

// The items to draw, each with what it `reads`, its `users`, and its `row` and `column`.
function arrange(boxes) {
  const shown = boxes.map(shownFor);
  const items = [...new Set(shown)];
  const [reads, ahead] = [0, 1].map(() => new Map(items.map((item) => [item, new Set()])));
  boxes.forEach((box, index) => {
    for (const source of box.sources.filter((source) => shown[source] !== shown[index])) {
      reads.get(shown[index]).add(shown[source]);
      if (source < index) ahead.get(shown[index]).add(shown[source]); // a later source closes a loop
    }
  });
  for (const item of items) Object.assign(item, { reads: [...reads.get(item)], users: [] });
  for (const item of items) for (const source of item.reads) source.users.push(item);
  const order = sourcesFirst(items, ahead);
  const places = new Map(order.map((item, place) => [item, place]));
  const sources = order.map((item) => [...ahead.get(item)].map((source) => places.get(source)));
  place(sources, highestRows(order, sources, shown[boxes.findIndex(isFirstFault)])).forEach(([row, column], k) =>
    Object.assign(order[k], { row, column }),
  );
  return order;
}

// The highest row that each item may take.
function highestRows(order, sources, firstFault) {
  const before = earlierOnly(sources);
  const rows = placeInRows(before, []);
  // What no input reaches, such as a detector's anchors, sinks to its first user.
  const [isFed, firstUse] = [[], []];
  for (const [index, item] of order.entries()) isFed.push(item.kind === "end" || before[index].some((source) => isFed[source]));
  for (let index = order.length - 1; index >= 0; index--) {
    if (!isFed[index] && index in firstUse) rows[index] = firstUse[index] - 1;
    for (const source of before[index]) firstUse[source] = Math.min(firstUse[source] ?? Infinity, rows[index]);
  }
  // A fault on a shorter branch must not stand above the first one.
  const below = firstFault ? rows[order.indexOf(firstFault)] + 1 : 0;
  return order.map((item, index) => Math.max(rows[index], item.kind === "fault" && item !== firstFault ? below : 0));
}

const earlierOnly = (sources) => sources.map((listed, index) => listed.filter((source) => source < index));

// Folded scopes can read each other. Then the one that starts earliest goes first.
function sourcesFirst(items, sources) {
  const waiting = new Map(items.map((item) => [item, sources.get(item).size]));
  const order = [];
  for (const earliest of items) {
    const ready = waiting.has(earliest) ? [earliest] : [];
    waiting.delete(earliest);
    for (const item of ready) {
      order.push(item);
      for (const user of item.users.filter((user) => waiting.has(user) && sources.get(user).has(item))) {
        waiting.set(user, waiting.get(user) - 1);
        if (!waiting.get(user) && waiting.delete(user)) ready.push(user);
      }
    }
  }
  return order;
}

// The row and column of each box, given those that it reads. A value keeps its column, as a lane, down to the row of
// its last user. So each edge runs straight down and turns once, however long it is.
function place(sources, highest) {
  const before = earlierOnly(sources);
  const rows = placeInRows(before, highest);
  const lastUse = rows.map((row) => row + 1);
  before.forEach((listed, index) => listed.forEach((source) => (lastUse[source] = Math.max(lastUse[source], rows[index]))));
  const indices = [...rows.keys()];
  const [inRow, ending] = [rows, lastUse].map((at) => Map.groupBy(indices, (index) => at[index]));
  const middle = 2 * rows.length;
  const isTaken = new Uint8Array(2 * middle + 1);
  const columns = [];
  const nearer = (a, b) => (Math.abs(b - middle) < Math.abs(a - middle) ? b : a);
  // Branches that join return towards the middle, or the graph would drift sideways with each block.
  const wanted = (index) => (before[index].length ? before[index].map((source) => columns[source]).reduce(nearer) : middle);
  const lastRow = rows.reduce((a, b) => Math.max(a, b), -1);
  for (let row = 0; row <= lastRow; row++) {
    for (const index of ending.get(row) ?? []) isTaken[columns[index]] = 0;
    // A box that can continue its source's lane goes first, so that a chain stays straight.
    const turns = (inRow.get(row) ?? []).map((index) => [index, wanted(index)]);
    const rank = ([index, column]) => 2 * isTaken[column] + !before[index].length;
    for (const [index, column] of turns.sort((a, b) => rank(a) - rank(b))) {
      let away = 0;
      while (isTaken[column + away] && isTaken[column - away]) away++;
      columns[index] = [column + away, column - away].filter((at) => !isTaken[at]).reduce(nearer);
      isTaken[columns[index]] = 1;
    }
  }
  const leftmost = columns.reduce((a, b) => Math.min(a, b), middle);
  return rows.map((row, index) => [row, columns[index] - leftmost]);
}

// Each box goes under its sources; one that has none goes just above its first user.
function placeInRows(before, highest) {
  const [rows, firstUse] = [[], []];
  for (const listed of before) {
    const row = listed.reduce((lowest, source) => Math.max(lowest, rows[source] + 1), highest[rows.length] ?? 0);
    rows.push(row);
    for (const source of listed) firstUse[source] = Math.min(firstUse[source] ?? row, row);
  }
  return rows.map((row, index) => (before[index].length ? row : (firstUse[index] ?? row + 1) - 1));
}
