// Finds the boxes that a query means. A layer of the source may span several boxes, and is found once.

// As op_names.py writes the aliases: without case, separators or a version.
const loosely = (name) => name.toLowerCase().replace(/[\s_-]+|(?<!con)v\d$/g, "");

// The box that does the main work of a source's node.
function leaderOf(node, drawing) {
  drawing.leaders ??= new Map(drawing.boxes.flatMap((box) => box.leads.map((led) => [led, box])));
  return drawing.leaders.get(node);
}

// The boxes that hold all the words. One that only shares the name of a matching conv, as its casts do, is left out.
function holdingWords(words, drawing, spelled = (text) => text) {
  const text = (box) => (box.text ??= [box.title, box.name, box.type, box.badge, ...box.nodes, ...box.ops].join("\n").toLowerCase());
  const holds = (box, word) => spelled(text(box)).includes(word) || box.aliases.includes(loosely(word));
  const found = new Set(drawing.boxes.filter((box) => words.every((word) => holds(box, word))));
  const isMeantItself = (box) => words.some((word) => `${box.title} ${box.type} ${box.badge}`.toLowerCase().includes(word));
  const leader = (box) => leaderOf(box.nodes[0], drawing);
  return [...found].filter((box) => leader(box) === box || !found.has(leader(box)) || isMeantItself(box));
}

// The first of these readings that finds anything is taken.
function search(query, drawing) {
  const [words, alias, { boxes }] = [query.toLowerCase().split(/\s+/), loosely(query), drawing];
  const node = query.replace(/:\d+$/, "");
  const readings = [
    () => boxes.filter((box) => box.ops.includes(query)),
    () => boxes.filter((box) => box.aliases.includes(alias)),
    () => boxes.filter((box) => words.length > 1 && words.every((word) => box.title.toLowerCase().includes(word))),
    () => boxes.filter((box) => node !== query && box.kind !== "transpose" && (box.name === query || box.tensors.includes(query))),
    () => boxes.filter((box) => node !== query && box.leads.includes(node)),
    () => holdingWords(words, drawing).sort((a, b) => (b.name === query) - (a.name === query)),
    () => (loosely(node) ? holdingWords([loosely(node)], drawing, loosely) : []),
  ];
  for (const reading of readings) {
    const found = reading();
    if (found.length) return found;
  }
  return [];
}
