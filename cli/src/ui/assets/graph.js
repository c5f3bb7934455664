import { clip, colourOf, count, counted, duration, empty, h, onClick, patch, s } from './dom.js';

const DETAILED = { width: 196, height: 70, column: 244, row: 92 };
const COMPACT = { width: 44, height: 22, column: 72, row: 30 };
const MOST_DETAILED = 24;
const MARGIN = 20;

export function reusedStages(stages) {
  const [read, reused] = [new Set(), new Set()];
  for (const stage of stages) {
    for (const input of new Set(stage.inputs)) (read.has(input) ? reused : read).add(input);
    for (const { rule, detail } of stage.adaptations) {
      const source = rule === 'reuse' && /.*reused from stage (\d+)/s.exec(detail);
      if (source) reused.add(Number(source[1]));
    }
  }
  return reused;
}

function inColumns(stages) {
  const nodes = new Map();
  // A stage is planned after its inputs, so it has a higher id.
  for (const stage of [...stages].sort((a, b) => a.id - b.id)) {
    const inputs = [...new Set(stage.inputs)].map(id => nodes.get(id)).filter(Boolean);
    const column = Math.max(-1, ...inputs.map(it => it.column)) + 1;
    const node = { stage, inputs, readers: [], column };
    for (const input of inputs) input.readers.push(node);
    nodes.set(stage.id, node);
  }
  const columns = [];
  for (const node of [...nodes.values()].reverse()) {
    // Next to its first reader, a stage needs no long edge.
    if (node.readers.length) node.column = Math.min(...node.readers.map(it => it.column)) - 1;
    (columns[node.column] ??= []).unshift(node);
  }
  return columns;
}

// A stage holds its row as far as its last reader, so that no edge runs behind another stage.
function layOut(stages) {
  const columns = inColumns(stages);
  const freeFrom = [];
  const rank = node => (node.inputs.length ? Math.min(...node.inputs.map(it => it.row)) : 1e9);
  columns.forEach((nodes, column) => {
    for (const node of nodes.sort((a, b) => rank(a) - rank(b))) {
      node.row = node.inputs.length ? rank(node) : 0;
      while (freeFrom[node.row] > column) node.row++;
      freeFrom[node.row] = Math.max(column + 1, ...node.readers.map(it => it.column));
    }
  });
  return { nodes: columns.flat(), columns: columns.length, rows: freeFrom.length };
}

const corner = (node, size) => [MARGIN + node.column * size.column, MARGIN + node.row * size.row];

function edge(from, to, size, { reused, selected }) {
  const [[x1, top1], [x2, top2]] = [corner(from, size), corner(to, size)];
  const [y1, y2] = [top1 + size.height / 2, top2 + size.height / 2];
  const turn = x2 - (size.column - size.width) + 6;
  const middle = (turn + x2) / 2;
  const classes = [
    reused.has(from.stage.id) && 'reused',
    [from.stage.id, to.stage.id].includes(selected) && 'selected',
  ];
  return s('path.edge', {
    class: classes.filter(Boolean).join(' '),
    d: `M${x1 + size.width + 6} ${y1}H${turn}C${middle} ${y1} ${middle} ${y2} ${x2} ${y2}`,
  });
}

function progress({ state, tasks, tasks_done: done }) {
  if (state === 'succeeded') return counted(tasks, 'task');
  return `${state}, ${count(done)} of ${count(tasks)}`;
}

function detail(stage, marks, { width }) {
  const widthOf = mark => mark.length * 6 + 12;
  let x = width - 6;
  return [
    s('text.name', { x: 10, y: 21 }, `Stage ${stage.id}`),
    s('text.muted', { x: width - 10, y: 21, 'text-anchor': 'end' }, duration(stage.elapsed_ms)),
    s('text', { x: 10, y: 38 }, clip(stage.label, 27)),
    s('text.muted', { x: 10, y: 55 }, progress(stage)),
    marks.map(mark => {
      x -= widthOf(mark) + 4;
      return s('g.mark', { class: mark, transform: `translate(${x} -8)` },
        s('rect', { width: widthOf(mark), height: 15, rx: 7.5 }),
        s('text', { x: widthOf(mark) / 2, y: 11, 'text-anchor': 'middle' }, mark));
    }),
  ];
}

function brief(stage, marks, { width }) {
  return [
    s('text.name', { x: width / 2, y: 14, 'text-anchor': 'middle' }, stage.id),
    marks.map((mark, at) => s('circle.mark', { class: mark, cx: 2 + 10 * at, cy: 0, r: 4.5 })),
  ];
}

function box(node, size, { reused, selected }) {
  const { stage } = node;
  const { width, height } = size;
  const marks = [reused.has(stage.id) && 'reused', stage.tasks_recomputed > 0 && 'recomputed']
    .filter(Boolean);
  const done = stage.state === 'succeeded' ? 1 : stage.tasks_done / Math.max(1, stage.tasks);
  const track = { x: 5, y: height - (size === COMPACT ? 5 : 8), height: 3, rx: 1.5 };
  const facts = [progress(stage), duration(stage.elapsed_ms), ...marks].join(', ');
  return s('g.node', {
    class: `${colourOf(stage.id)} ${stage.state}${stage.id === selected ? ' selected' : ''}`,
    transform: `translate(${corner(node, size).join(' ')})`,
    'data-key': stage.id,
    'data-stage': stage.id,
  },
  s('title', {}, `Stage ${stage.id}: ${stage.label}\n${facts}`),
  s('rect.box', { width, height, rx: 5 }),
  s('rect.track', { ...track, width: width - 10 }),
  s('rect.done', { ...track, width: (width - 10) * done }),
  s('rect.barrier', { x: width + 3, width: 3, height, rx: 1 }),
  (size === COMPACT ? brief : detail)(stage, marks, size));
}

export function stageGraph() {
  let shown;
  let choice;
  const size = () => choice ?? (shown.stages.length > MOST_DETAILED ? COMPACT : DETAILED);
  const toggle = h('button.plain', { 'data-resize': true });
  const pane = h('div.graph');
  const key = (kind, text) => h('span', {}, h('i.key', { class: kind }), text);
  const legend = h('div.legend', {},
    key('barrier', 'Barrier: every task ends before a reader starts'),
    key('reused', 'Reused: runs once for several readers'),
    key('recomputed', 'Recomputed: lost output was made again'));
  const root = h('section', {},
    h('div.heading', {}, h('h2', {}, 'Stage graph'), toggle), h('div.card', {}, pane, legend));

  function reveal(id) {
    const node = pane.querySelector(`[data-stage="${id}"]`)?.getBoundingClientRect();
    if (!node) return;
    const frame = pane.getBoundingClientRect();
    if (node.left < frame.left || node.right > frame.right) {
      pane.scrollLeft += node.left - frame.left - (frame.width - node.width) / 2;
    }
    if (node.top < frame.top || node.bottom > frame.bottom) {
      pane.scrollTop += node.top - frame.top - (frame.height - node.height) / 2;
    }
  }

  function draw(view) {
    const before = shown;
    shown = view;
    toggle.hidden = legend.hidden = !view.stages.length;
    if (!view.stages.length) return patch(pane, empty('No stage has been planned.'));
    const { nodes, columns, rows } = layOut(view.stages);
    const at = size();
    patch(toggle, at === COMPACT ? 'Show details' : 'Make compact');
    patch(pane, s('svg', {
      width: 2 * MARGIN + (columns - 1) * at.column + at.width + 6,
      height: 2 * MARGIN + (rows - 1) * at.row + at.height,
      role: 'img',
      'aria-label': `A graph of ${counted(nodes.length, 'stage')}`,
    },
    s('g', {}, nodes.map(node => node.inputs.map(input => edge(input, node, at, view)))),
    s('g', {}, nodes.map(node => box(node, at, view)))));
    const urgent = view.stages.find(it => it.state === 'failed' || it.state === 'running');
    if (!before && urgent) reveal(urgent.id);
    else if (before && view.selected !== before.selected) reveal(view.selected);
  }

  onClick(root, 'resize', () => {
    choice = size() === COMPACT ? DETAILED : COMPACT;
    draw(shown);
    reveal(shown.selected);
  });

  return { root, draw };
}
