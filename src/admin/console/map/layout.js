// Places a graph in columns: exchanges, queues, consumers. Only names and edges decide the places, never rates,
// so the map holds still while traffic changes.

/** @import {Box, Edge, Graph} from './graph.js' */

/** @typedef {{x: number, y: number}} Point */
/** @typedef {Box & Point} PlacedBox The point is the middle of its left side. */
/** @typedef {Edge & {path: string, label: Point}} PlacedEdge */

export const BOX = { width: 184, height: 58 };
export const LABEL = { width: 50, height: 18 };
const ROW = 70;
const PADDING = { side: 20, top: 44, bottom: 16 };
const LEAST_GAP = 96;
const MOST_EXCHANGE_COLUMNS = 3;
/** How far along its edge a label may lie, best first. */
const LABEL_SPOTS = [0.62, 0.5, 0.72, 0.4, 0.3];

/**
 * @param {Graph} graph
 * @param {number} room The width on offer. The map takes more if it must.
 */
export function layOut({ boxes, edges }, room) {
  const [exchanges, queues, consumers] = ['exchange', 'queue', 'consumer'].map((kind) =>
    boxes.filter((box) => box.kind === kind).sort((a, b) => a.id.localeCompare(b.id)),
  );
  const forward = edges.filter(({ rate }) => rate !== null);
  const depths = depthsOf(exchanges, forward);
  const queueColumn = Math.max(0, ...depths.values()) + 1;
  const pitch = Math.max((room - 2 * PADDING.side - BOX.width) / (queueColumn + 1), BOX.width + LEAST_GAP);
  const left = (/** @type {number} */ column) => PADDING.side + column * pitch;

  const rows = rowsOf(exchanges, queues, consumers, forward);
  /** @type {Map<string, PlacedBox>} */
  const placed = new Map();
  for (const box of [...exchanges, ...queues, ...consumers]) {
    const column = depths.get(box.id) ?? queueColumn + (box.kind === 'queue' ? 0 : 1);
    placed.set(box.id, { ...box, x: left(column), y: PADDING.top + ((rows.get(box.id) ?? 0) + 0.5) * ROW });
  }

  const labels = new Labels();
  const routed = edges
    .toSorted((a, b) => a.from.localeCompare(b.from) || a.to.localeCompare(b.to))
    .flatMap((edge) => {
      const [from, to] = [placed.get(edge.from), placed.get(edge.to)];
      return from && to
        ? [{ ...edge, ...(edge.rate === null ? routeBack : route)(from, to, pitch - BOX.width, labels) }]
        : [];
    });
  return {
    boxes: [...placed.values()],
    edges: routed,
    headings: [0, queueColumn, queueColumn + 1].map(left),
    width: left(queueColumn + 1) + BOX.width + PADDING.side,
    height: PADDING.top + (Math.max(0, ...rows.values()) + 1) * ROW + PADDING.bottom,
  };
}

/**
 * An exchange stands right of those that feed it. The fixed number of rounds ends cycles too.
 * @param {Box[]} exchanges
 * @param {Edge[]} edges
 */
function depthsOf(exchanges, edges) {
  let depths = new Map(exchanges.map(({ id }) => [id, 0]));
  const between = edges.filter(({ from, to }) => depths.has(to) && from !== to);
  for (let round = 1; round < MOST_EXCHANGE_COLUMNS; round++) {
    const deeper = new Map(depths);
    for (const { from, to } of between) deeper.set(to, Math.max(deeper.get(to) ?? 0, (depths.get(from) ?? 0) + 1));
    depths = deeper;
  }
  return depths;
}

/**
 * Each box seeks the mean row of its neighbours, which untangles most crossings. No two exchanges share a row, so an
 * edge can pass the later columns of exchanges in a straight line.
 * @param {Box[]} exchanges
 * @param {Box[]} queues
 * @param {Box[]} consumers
 * @param {Edge[]} edges
 */
function rowsOf(exchanges, queues, consumers, edges) {
  const rows = new Map(exchanges.map(({ id }, index) => [id, index]));
  const [into, outOf] = [Map.groupBy(edges, ({ to }) => to), Map.groupBy(edges, ({ from }) => from)];
  const sources = (/** @type {Box} */ { id }) => (into.get(id) ?? []).map(({ from }) => from);
  const targets = (/** @type {Box} */ { id }) => (outOf.get(id) ?? []).map(({ to }) => to);

  /**
   * @param {Box[]} column
   * @param {(box: Box) => string[]} neighbours
   * @param {boolean} packed Leaves no row empty.
   */
  function arrange(column, neighbours, packed) {
    const wishes = column.map((box) => {
      const known = neighbours(box).flatMap((id) => rows.get(id) ?? []);
      return { id: box.id, row: known.length ? known.reduce((sum, row) => sum + row) / known.length : Infinity };
    });
    wishes.sort((a, b) => a.row - b.row || 0);
    const height = Math.max(queues.length, column.length);
    let free = 0;
    wishes.forEach(({ id, row }, index) => {
      const lowest = height - (wishes.length - index);
      const taken = packed || row === Infinity ? free : Math.max(free, Math.min(row, lowest));
      rows.set(id, taken);
      free = taken + 1;
    });
  }

  for (let round = 0; round < 2; round++) {
    arrange(queues, sources, true);
    arrange(exchanges, targets, false);
  }
  arrange(consumers, sources, false);
  return rows;
}

/**
 * A curve between two boxes, and a spot on it that no other label has.
 * @param {PlacedBox} from
 * @param {PlacedBox} to
 * @param {number} gap Between two columns.
 * @param {Labels} labels
 */
function route(from, to, gap, labels) {
  const start = from.x + BOX.width;
  const bend = Math.max(start, to.x - gap);
  const [x1, x2] = [bend + gap / 2, to.x - gap / 2];
  /** @param {number} t */
  const at = (t) => ({
    x: (1 - t) ** 3 * bend + 3 * (1 - t) ** 2 * t * x1 + 3 * (1 - t) * t ** 2 * x2 + t ** 3 * to.x,
    y: from.y + (to.y - from.y) * (3 * t ** 2 - 2 * t ** 3),
  });
  // Edges fan out of an exchange and into a consumer, so there is most room near the queues.
  const label = labels.place(LABEL_SPOTS.map((t) => at(from.kind === 'queue' ? 1 - t : t)));
  return { path: `M${start},${from.y}H${bend}C${x1},${from.y} ${x2},${to.y} ${to.x},${to.y}`, label };
}

/**
 * The way of dead letters, which leave a queue on its left, below what comes in. It ends in an arrowhead.
 * @param {PlacedBox} from
 * @param {PlacedBox} to An exchange, or another queue.
 * @param {number} gap
 * @param {Labels} labels
 */
function routeBack(from, to, gap, labels) {
  const [y1, y2, isQueue] = [from.y + 18, to.y + (to.kind === 'queue' ? -18 : 18), to.kind === 'queue'];
  const end = isQueue ? to.x : to.x + BOX.width;
  const [bend, reach, barb] = isQueue ? [end, from.x - 48, -6] : [from.x - gap, from.x - gap / 2, 6];
  const path = `M${from.x},${y1}C${reach},${y1} ${reach},${y2} ${bend},${y2}H${end}m${barb},-4l${-barb},4l${barb},4`;
  const spots = (isQueue ? [0.5, 0.3, 0.7] : [0.5]).map((t) => ({
    x: isQueue ? from.x - 32 : reach,
    y: y1 + (y2 - y1) * t,
  }));
  return { path, label: labels.place(spots) };
}

/** The spots that labels have taken, in bands of one label's height, so that a search meets only a few of them. */
class Labels {
  /** @type {Map<number, Point[]>} */
  #bands = new Map();

  /**
   * Takes the first free spot. If none is free, the label shares the best one.
   * @param {Point[]} spots
   */
  place(spots) {
    const free = spots.find((spot) => !this.#isTaken(spot));
    if (free) this.#band(free.y).push(free);
    return free ?? spots[0];
  }

  /** @param {Point} spot */
  #isTaken({ x, y }) {
    return [y - LABEL.height, y, y + LABEL.height]
      .flatMap((level) => this.#band(level))
      .some((other) => Math.abs(other.x - x) <= LABEL.width && Math.abs(other.y - y) <= LABEL.height);
  }

  /** @param {number} y */
  #band(y) {
    const index = Math.floor(y / LABEL.height);
    const band = this.#bands.get(index) ?? [];
    this.#bands.set(index, band);
    return band;
  }
}
