// Lays a graph out from left to right, so that each task is to the right of what it comes after.

export const [WIDTH, HEIGHT] = [196, 68];
const [GAP_X, GAP_Y, MARGIN, SWEEPS] = [48, 14, 20, 5];

/** A subtask is drawn after its parent, unless the parent comes after it. */
function edgesOf(byId) {
  const before = new Map([...byId.values()].map((box) => [box, box.node.after.map((id) => byId.get(id))]));
  const edges = [...before].flatMap(([to, earlier]) => earlier.map((from) => ({ from, to, kind: "after" })));
  for (const child of byId.values()) {
    const parent = byId.get(child.node.parent);
    if (!parent) continue;
    const upstream = new Set([parent]);
    for (const box of upstream) before.get(box).forEach((earlier) => upstream.add(earlier));
    const [from, to] = upstream.has(child) ? [child, parent] : [parent, child];
    before.get(to).push(from);
    edges.push({ from, to, kind: "parent" });
  }
  return edges;
}

function assignColumns(boxes, edges) {
  const into = Map.groupBy(edges, (edge) => edge.to);
  const visit = (box) => {
    if (box.column === undefined) {
      box.column = -1; // an edge that closes a loop counts for nothing
      box.column = 1 + Math.max(-1, ...(into.get(box) ?? []).map((edge) => visit(edge.from)));
    }
    return box.column;
  };
  boxes.forEach(visit);
  // Then each moves right, up to the first of what follows it, which keeps edges short.
  const outOf = Map.groupBy(edges, (edge) => edge.from);
  for (const box of [...outOf.keys()].sort((a, b) => b.column - a.column)) {
    box.column = Math.max(box.column, Math.min(...outOf.get(box).map((edge) => edge.to.column)) - 1);
  }
}

/** A long edge gets a slot in each column that it crosses, and so runs between the boxes. */
function route({ from, to }, slots) {
  const stops = [from];
  for (let column = from.column + 1; column < to.column; column++) {
    stops.push({ column, height: 0, left: [], right: [] });
    slots.push(stops.at(-1));
  }
  stops.push(to);
  stops.slice(1).forEach((stop, index) => {
    stop.left.push(stops[index]);
    stops[index].right.push(stop);
  });
  return stops;
}

/** Puts each slot as near to the middle of its neighbours on one side as the others allow. */
function arrange(column, side) {
  const mean = (numbers) => numbers.reduce((sum, each) => sum + each) / numbers.length;
  for (const slot of column) slot.wish = slot[side].length ? mean(slot[side].map(({ y }) => y ?? 0)) : slot.y ?? 0;
  column.sort((a, b) => a.wish - b.wish);
  let free = -Infinity;
  for (const slot of column) {
    slot.y = Math.max(slot.wish, free + slot.height / 2);
    free = slot.y + slot.height / 2 + GAP_Y;
  }
  const drift = mean(column.map((slot) => slot.y - slot.wish));
  for (const slot of column) slot.y -= drift;
}

function path(stops) {
  return stops.slice(1).map((to, index) => {
    const from = stops[index];
    const [x, bend] = [from.x + WIDTH, GAP_X / 2];
    return `${index ? "L" : "M"}${x},${from.y} C${x + bend},${from.y} ${to.x - bend},${to.y} ${to.x},${to.y}`;
  }).join(" ");
}

/** Gives each node's left edge and vertical middle, and each edge's path. */
export function layout(nodes) {
  const byId = new Map(nodes.map((node) => [node.task.id, { node, height: HEIGHT, left: [], right: [] }]));
  const edges = edgesOf(byId);
  const linked = new Set(edges.flatMap(({ from, to }) => [from, to]));
  const slots = [...linked];
  assignColumns(slots, edges);
  for (const edge of edges) edge.stops = route(edge, slots);
  const columns = [...Map.groupBy(slots, (slot) => slot.column).values()].sort((a, b) => a[0].column - b[0].column);
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    for (const column of sweep % 2 ? columns.toReversed() : columns) arrange(column, sweep % 2 ? "right" : "left");
  }
  const top = Math.min(...slots.map((slot) => slot.y - slot.height / 2));
  for (const slot of slots) slot.y += MARGIN - top;

  const below = Math.max(0, ...slots.map((slot) => slot.y + slot.height / 2 + GAP_Y)) + MARGIN + HEIGHT / 2;
  const across = Math.max(columns.length, 4);
  [...byId.values()].filter((box) => !linked.has(box)).forEach((box, index) => {
    slots.push(Object.assign(box, { column: index % across, y: below + Math.floor(index / across) * (HEIGHT + GAP_Y) }));
  });
  for (const slot of slots) slot.x = MARGIN + slot.column * (WIDTH + GAP_X);
  return {
    boxes: [...byId.values()],
    edges: edges.map(({ from, to, kind, stops }) => ({ from: from.node.task, to: to.node.task, kind, path: path(stops) })),
    width: Math.max(...slots.map((slot) => slot.x)) + WIDTH + MARGIN,
    height: Math.max(...slots.map((slot) => slot.y + slot.height / 2)) + MARGIN,
  };
}
