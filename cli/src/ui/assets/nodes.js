import {
  badge, bytes, count, empty, figure, h, patch, sum, table, tiles, unlessZero,
} from './dom.js';

const HEADINGS = [
  'State', 'Node', 'Role', 'Host', '#PID', 'Busy slots', '#Shuffle in memory', '#Shuffle on disk',
  'Labels',
];
const ROLES = ['coordinator', 'worker', 'shuffle'];
const names = new Intl.Collator('en', { numeric: true });
const inOrder = (a, b) =>
  ROLES.indexOf(a.role) - ROLES.indexOf(b.role) || names.compare(a.id, b.id);

function load({ tasks_running: busy, slots }) {
  const width = `${Math.min(100, (100 * busy) / slots)}%`;
  return [h('span.meter', {}, h('span', { style: { width } })), `${busy} of ${slots}`];
}

function row(node) {
  return h('tr', { 'data-key': node.id },
    h('td', {}, badge(node.state)),
    h('td', {}, h('strong', {}, node.id)),
    h('td', {}, node.role),
    h('td.muted', {}, node.host),
    figure(node.pid, { class: 'muted' }),
    h('td', {}, unlessZero(() => load(node), node.slots)),
    figure(unlessZero(bytes, node.shuffle_memory_bytes)),
    figure(unlessZero(bytes, node.shuffle_disk_bytes)),
    h('td.wrap', {}, node.labels.map(label => [h('span.tag', {}, label), ' '])));
}

export function nodesView() {
  const root = h('div');

  function draw(nodes) {
    document.title = 'Nodes · batchctl';
    const total = field => sum(nodes, node => node[field]);
    const content = () => [
      tiles([
        ['Workers', count(nodes.filter(node => node.role === 'worker').length)],
        ['Busy slots', `${count(total('tasks_running'))} of ${count(total('slots'))}`],
        ['Shuffle in memory', bytes(total('shuffle_memory_bytes'))],
        ['Shuffle on disk', bytes(total('shuffle_disk_bytes'))],
      ]),
      h('section', {}, table(HEADINGS, [...nodes].sort(inOrder).map(row))),
    ];
    patch(root,
      h('div.heading', {}, h('h1', {}, 'Nodes', h('small', {}, `${count(nodes.length)} live`))),
      nodes.length ? content() : empty('No node is live.'));
  }

  return { tab: 'nodes', url: 'api/nodes', root, draw, canChange: () => true };
}
