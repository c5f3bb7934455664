import { COLOURS, clip, colourOf, counted, duration, empty, h, patch } from './dom.js';

const [LEFT, RIGHT, AXIS, LOSS_ROW, LOSS_ROWS] = [124, 20, 28, 17, 3];
const [TALLEST_LANE, TALLEST_PLOT, THIN_LANE] = [20, 460, 6];
const TICKS_MS = [1, 2, 5, 10, 20, 50, 100, 200, 500].concat(
  [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600].map(it => it * 1000));
const OUTCOMES = ['done', 'running', 'recomputed', 'failed', 'stopped'];

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

// Gives each attempt the first lane of its worker that is free when it starts.
function pack({ workers, attempts }) {
  const byWorker = workers.map(() => []);
  for (const [stage, task, worker, start, took, outcome] of attempts) {
    byWorker[worker]?.push({ stage, task, worker, start, end: start + took, outcome });
  }
  const [lanes, bands] = [[], []];
  byWorker.forEach((bars, worker) => {
    const [first, ends] = [lanes.length, []];
    for (const bar of bars.sort((a, b) => a.start - b.start || a.end - b.end)) {
      let slot = 0;
      while (slot < ends.length && ends[slot] > bar.start) slot++;
      ends[slot] = bar.end;
      (lanes[first + slot] ??= []).push(bar);
    }
    if (ends.length) bands.push({ name: workers[worker], first, last: lanes.length });
  });
  return { lanes, bands };
}

function readTheme(canvas) {
  const style = getComputedStyle(canvas);
  const read = name => style.getPropertyValue(`--${name}`);
  const names = ['card', 'stripe', 'line', 'muted', 'faint', 'bad'];
  return {
    ...Object.fromEntries(names.map(name => [name, read(name)])),
    stages: Array.from({ length: COLOURS }, (_, stage) => read(colourOf(stage))),
    font: `11px ${style.fontFamily}`,
  };
}

function hatching(pen) {
  const tile = h('canvas', { width: 5, height: 5 });
  const ink = tile.getContext('2d');
  ink.fillStyle = '#000a';
  for (let x = 0; x < 5; x++) for (const y of [4 - x, (5 - x) % 5]) ink.fillRect(x, y, 1, 1);
  return pen.createPattern(tile, 'repeat');
}

function tickLabel(ms, step) {
  if (ms < 1000) return ms ? `${ms} ms` : '0';
  const [hours, minutes] = [Math.floor(ms / 3600000), Math.floor(ms / 60000) % 60];
  const seconds = ((ms % 60000) / 1000).toFixed(step < 1000 ? 3 : 0);
  const parts = [[hours, 'h'], [minutes, 'min'], [Number(seconds), 's']];
  return parts.filter(([number]) => number).flat().join(' ');
}

function paintAxis(pen, frame, theme) {
  const least = ((frame.to - frame.from) * 110) / (frame.right - LEFT);
  const step = TICKS_MS.find(it => it >= least) ?? Math.ceil(least / 86400000) * 86400000;
  pen.textAlign = 'center';
  for (let ms = Math.ceil(frame.from / step) * step; ms <= frame.to; ms += step) {
    const [x, label] = [Math.round(frame.x(ms)), tickLabel(ms, step)];
    pen.fillStyle = theme.line;
    pen.fillRect(x, frame.top, 1, frame.bottom - frame.top + 4);
    pen.fillStyle = theme.muted;
    const rightmost = frame.right + RIGHT - 4 - pen.measureText(label).width / 2;
    pen.fillText(label, Math.min(x, rightmost), frame.bottom + 15);
  }
}

function paintWorkers(pen, frame, theme, { bands, losses }) {
  const dead = new Set(losses.map(loss => loss.node));
  let lastLabel = -Infinity;
  pen.textAlign = 'right';
  bands.forEach((band, at) => {
    const top = frame.y(Math.max(band.first, frame.first));
    const bottom = frame.y(Math.min(band.last, frame.last));
    if (bottom <= top) return;
    pen.fillStyle = theme.stripe;
    if (at % 2 === 0 && bottom - top >= 8) pen.fillRect(0, top, frame.right, bottom - top);
    const middle = (top + bottom) / 2;
    if (middle - lastLabel < 13) return;
    lastLabel = middle;
    pen.fillStyle = dead.has(band.name) ? theme.bad : theme.muted;
    // The names of a cluster's workers tend to differ at the end.
    const name = band.name.length > 17 ? `…${band.name.slice(-16)}` : band.name;
    pen.fillText(name, LEFT - 8, middle, LEFT - 12);
  });
}

// In groups, because to change the fill costs more than to draw a bar.
function visibleGroups(frame, { lanes, selected }) {
  const groups = new Map();
  for (let lane = frame.first; lane < frame.last; lane++) {
    for (const bar of lanes[lane] ?? []) {
      if (bar.end < frame.from || bar.start > frame.to) continue;
      const isDim = selected !== null && bar.stage !== selected;
      const colour = bar.stage % COLOURS;
      const layer = (isDim ? 0 : OUTCOMES.length) + OUTCOMES.indexOf(bar.outcome);
      const key = layer * COLOURS + colour;
      if (!groups.has(key)) groups.set(key, { key, isDim, colour, outcome: bar.outcome, bars: [] });
      const left = Math.round(frame.x(Math.max(bar.start, frame.from)));
      const width = Math.round(frame.x(Math.min(bar.end, frame.to))) - left;
      groups.get(key).bars.push([left, Math.round(frame.y(lane)), width > 3 ? width - 1 : width]);
    }
  }
  return [...groups.values()].sort((a, b) => a.key - b.key);
}

function paintBars(pen, frame, theme, scene) {
  const height = frame.lane >= 4 ? Math.floor(frame.lane) - 1 : Math.ceil(frame.lane);
  for (const { isDim, colour, outcome, bars } of visibleGroups(frame, scene)) {
    const least = outcome === 'failed' ? 3 : 1;
    const fill = (style, alpha = 1) => {
      pen.fillStyle = style;
      pen.globalAlpha = isDim ? alpha * 0.16 : alpha;
      for (const [x, y, width] of bars) {
        pen.fillRect(x, y, Math.max(width, least), Math.max(height, least));
      }
    };
    const own = { failed: theme.bad, stopped: theme.faint }[outcome];
    fill(own ?? theme.stages[colour], outcome === 'running' ? 0.45 : 1);
    if (outcome === 'recomputed') fill(hatching(pen));
    if (outcome === 'failed' && height >= THIN_LANE) {
      // So that a failure is not told by its colour alone.
      pen.fillStyle = theme.card;
      for (const [x, y, width] of bars) pen.fillRect(x, y + (height >> 1), width, 1);
    }
  }
  pen.globalAlpha = 1;
}

function paintLosses(pen, frame, theme, { losses }) {
  const rowEnds = Array(Math.min(losses.length, LOSS_ROWS)).fill(-Infinity);
  pen.fillStyle = theme.bad;
  pen.textAlign = 'left';
  for (const loss of losses.filter(it => it.at_ms >= frame.from && it.at_ms <= frame.to)) {
    const [x, label] = [Math.round(frame.x(loss.at_ms)), `${clip(loss.node, 32)} lost`];
    const { width } = pen.measureText(label);
    const left = x + 6 + width > frame.right ? x - 6 - width : x + 6;
    const row = rowEnds.findIndex(end => end < left - 8);
    const top = row < 0 ? frame.top : frame.top - (rowEnds.length - row) * LOSS_ROW;
    pen.fillRect(x - 1, top, 2, frame.bottom - top);
    if (row < 0) continue;
    pen.fillText(label, left, top + 7);
    rowEnds[row] = left + width;
  }
}

function frameOf(scene, zoom, width) {
  const all = Math.max(1, scene.lanes.length);
  const { from = 0, to = scene.end, first = 0, last = all } = zoom ?? {};
  const top = 12 + Math.min(scene.losses.length, LOSS_ROWS) * LOSS_ROW;
  const fit = Math.min(TALLEST_LANE, TALLEST_PLOT / all);
  const height = all * (fit >= 4 ? Math.floor(fit) : fit);
  const [right, lane] = [width - RIGHT, height / (last - first)];
  const scale = (right - LEFT) / (to - from);
  return {
    from, to, first, last, top, right, lane, bottom: Math.round(top + height),
    x: ms => LEFT + (ms - from) * scale,
    y: index => top + (index - first) * lane,
    msAt: x => from + (x - LEFT) / scale,
    laneAt: y => clamp(first + Math.floor((y - top) / lane), first, last - 1),
  };
}

function paint(canvas, frame, scene) {
  const [width, height] = [frame.right + RIGHT, frame.bottom + AXIS];
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.height = `${height}px`;
  const [pen, theme] = [canvas.getContext('2d'), readTheme(canvas)];
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = theme.font;
  pen.textBaseline = 'middle';
  for (const layer of [paintWorkers, paintAxis, paintBars, paintLosses]) {
    layer(pen, frame, theme, scene);
  }
}

// A bar may be thinner or shorter than a pixel, so the nearest within two will do.
function barAt({ x, y }, frame, { lanes }) {
  if (x < LEFT || y < frame.top || y > frame.bottom) return null;
  const reach = frame.lane < 4 ? 2 : 0;
  let [nearest, least] = [null, 2.5];
  for (let lane = frame.laneAt(y - reach); lane <= frame.laneAt(y + reach); lane++) {
    const dy = Math.max(0, frame.y(lane) - y, y - frame.y(lane + 1));
    for (const bar of lanes[lane] ?? []) {
      const distance = dy + Math.max(0, frame.x(bar.start) - x, x - frame.x(bar.end));
      if (distance < least) [nearest, least] = [bar, distance];
    }
  }
  return nearest;
}

function describe(bar, { stages, workers }) {
  const stage = stages.find(it => it.id === bar.stage);
  const median = stage?.median_task_ms ? ` (median ${duration(stage.median_task_ms)})` : '';
  return [
    h('strong', {}, `Stage ${bar.stage}, task ${bar.task}: ${bar.outcome}`),
    h('div.muted', {}, clip(stage?.label ?? '', 120)),
    h('div', {}, `${duration(bar.end - bar.start)}${median}`),
    h('div', {}, `On ${workers[bar.worker]}, from ${duration(bar.start)}`),
  ];
}

// A drag picks lanes as well as times only where they are too thin to read.
function dragged(a, b, frame) {
  const [left, right] = [a.x, b.x].map(x => clamp(x, LEFT, frame.right)).sort((p, q) => p - q);
  if (right - left < 5) return null;
  const [from, to] = [frame.msAt(left), frame.msAt(right)];
  const times = { from, to: Math.max(to, from + 1) };
  if (frame.lane >= THIN_LANE || Math.abs(a.y - b.y) < 16) return times;
  const [first, last] = [Math.min(a.y, b.y), Math.max(a.y, b.y)].map(frame.laneAt);
  return { ...times, first, last: last + 1 };
}

function notes({ losses, omitted }) {
  const loss = ({ at_ms: at, node, cause }) => h('li', {},
    h('span.at', {}, duration(at)), h('span', {}, h('strong.bad', {}, node), ` lost: ${cause}`));
  return [
    losses.length > 0 && h('ul.events.losses', {}, losses.map(loss)),
    omitted > 0 && h('p.omitted', {}, `Not kept, so not drawn: ${counted(omitted, 'attempt')}.`),
  ];
}

export function taskTimeline(select, left) {
  let scene, frame, packed, anchor, pointer;
  let zoom = null;
  const canvas = h('canvas', { role: 'img', 'aria-label': 'Task attempts over time, by slot' });
  const [brush, tip] = [h('div.brush', { hidden: true }), h('div.tip', { hidden: true })];
  const reset = h('button.plain', { hidden: true }, 'Reset zoom');
  const [summary, hint, foot] = [h('small'), h('span.hint'), h('div')];
  const legend = h('div.legend', {},
    OUTCOMES.map(it => h('span', {}, h('i.key.bar', { class: `is-${it}` }), it)), hint);
  const plot = h('div', {}, h('div.timeline', {}, canvas, brush, tip), legend);
  const root = h('section', { id: 'timeline' },
    h('div.heading', {}, h('h2', {}, 'Timeline', summary), reset), h('div.card', {}, plot, foot));

  function repaint() {
    reset.hidden = !zoom;
    if (!scene || !canvas.clientWidth) return;
    frame = frameOf(scene, zoom, canvas.clientWidth);
    paint(canvas, frame, scene);
    const drag = frame.lane < THIN_LANE ? 'Drag a box to zoom' : 'Drag to zoom';
    patch(hint, `Colours are stages. ${drag}, click to pick a stage.`);
    drawPointer();
  }

  function drawPointer() {
    const range = anchor && pointer && dragged(anchor, pointer, frame);
    const bar = pointer && !anchor && barAt(pointer, frame, scene);
    brush.hidden = !range;
    tip.hidden = !bar;
    if (range) {
      const [x, y] = [frame.x(range.from), frame.y(range.first ?? frame.first)];
      const box = [x, y, frame.x(range.to) - x, frame.y(range.last ?? frame.last) - y];
      ['left', 'top', 'width', 'height'].forEach((side, at) => {
        brush.style[side] = `${box[at]}px`;
      });
    }
    if (bar) {
      patch(tip, describe(bar, scene));
      tip.style.left = `${clamp(pointer.x + 14, 0, frame.right - tip.offsetWidth)}px`;
      tip.style.top = `${pointer.y + 18}px`;
    }
  }

  function zoomTo(range) {
    zoom = range && { ...zoom, ...range };
    repaint();
  }

  const listen = (type, act) => canvas.addEventListener(type, event => {
    pointer = { x: event.offsetX, y: event.offsetY };
    act?.(event);
    drawPointer();
  });
  listen('pointermove');
  listen('pointerleave', () => (pointer = null));
  listen('pointercancel', () => (pointer = anchor = null));
  listen('dblclick', () => zoomTo(null));
  listen('pointerdown', event => {
    if (event.button !== 0) return;
    anchor = pointer;
    canvas.setPointerCapture(event.pointerId);
  });
  listen('pointerup', () => {
    if (!anchor) return;
    const range = dragged(anchor, pointer, frame);
    anchor = null;
    if (range) zoomTo(range);
    else select(barAt(pointer, frame, scene)?.stage ?? null);
  });
  reset.addEventListener('click', () => zoomTo(null));
  addEventListener('resize', repaint, { signal: left });
  matchMedia('(prefers-color-scheme: dark)').addEventListener('change', repaint, { signal: left });

  function draw({ job, timeline, selected }) {
    const { workers = [], attempts = [], omitted = 0 } = timeline ?? {};
    const losses = [...(timeline?.losses ?? [])].sort((a, b) => a.at_ms - b.at_ms);
    if (packed?.attempts !== attempts) packed = { attempts, ...pack({ workers, attempts }) };
    const ends = [...packed.lanes.map(lane => lane.at(-1).end), ...losses.map(it => it.at_ms)];
    const end = ends.reduce((a, b) => Math.max(a, b), Math.max(1, job.elapsed_ms));
    scene = { ...packed, workers, losses, omitted, end, selected, stages: job.stages };
    plot.hidden = !attempts.length;
    patch(summary, !plot.hidden && `${counted(attempts.length, 'attempt')} in `
      + `${counted(packed.lanes.length, 'slot')} of ${counted(packed.bands.length, 'worker')}`);
    patch(foot, plot.hidden && empty('No task attempts are on record.'), notes(scene));
    repaint();
  }

  return { root, draw };
}
