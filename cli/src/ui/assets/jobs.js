import {
  badge, bytes, cost, count, counted, duration, empty, figure, h, isLive, localTime, onClick,
  patch, seconds, table, unlessZero, words,
} from './dom.js';

const PAGE = 100;
const STATES = ['queued', 'running', 'committing', 'succeeded', 'failed', 'cancelled'];

// Outside the view, so that it is still set on the way back from a job.
const filter = { text: '', state: '' };

function matches(job) {
  const text = `${job.name} ${job.id} ${job.key ?? ''} ${job.state}`.toLowerCase();
  const terms = filter.text.toLowerCase().split(/\s+/);
  return (!filter.state || job.state === filter.state) && terms.every(it => text.includes(it));
}

function findingsCell(findings) {
  const title = [...new Set(findings.map(it => words(it.kind)))].join(', ');
  return figure(unlessZero(number => h('span.tag.warn', { title }, number), findings.length));
}

function row(job, hasCost) {
  const note = job.waiting_for ? `Waiting: ${job.waiting_for}` : job.error?.message;
  return h('tr', { 'data-key': job.id },
    h('td', {}, badge(job.state)),
    h('td.wide', {},
      h('a', { href: `#/jobs/${encodeURIComponent(job.id)}`, title: job.name }, job.name || job.id),
      note && h('span.note', { title: note }, note)),
    h('td.muted', {}, localTime(job.submitted_at)),
    figure(duration(job.elapsed_ms)),
    figure(seconds(job.slot_ms)),
    figure(unlessZero(bytes, job.scan_bytes)),
    hasCost && figure(cost(job.cost)),
    findingsCell(job.findings ?? []));
}

function group(title, jobs, most, hasCost) {
  if (!jobs.length) return null;
  const headings = [
    'State', 'Name', 'Submitted', '#Time', '#Slot-seconds', '#Scanned', hasCost && '#Cost',
    '#Findings',
  ];
  const rest = jobs.length - most;
  return h('section.jobs', { 'data-key': title },
    h('h2', {}, title, h('small', {}, count(jobs.length))),
    table(headings, jobs.slice(0, most).map(job => row(job, hasCost))),
    rest > 0 && h('button.plain.more', { 'data-more': true }, `Show more (${count(rest)} left)`));
}

export function jobsView() {
  let jobs = [];
  let most = PAGE;
  const summary = h('small');
  const lists = h('div');
  const text = h('input', {
    type: 'search', value: filter.text, placeholder: 'Filter by name, id or key',
    'aria-label': 'Filter',
  });
  const state = h('select', { 'aria-label': 'State' },
    h('option', { value: '' }, 'Any state'),
    STATES.map(it => h('option', { selected: it === filter.state }, it)));
  const root = h('div', {}, h('div.heading', {}, h('h1', {}, 'Jobs', summary), text, state), lists);

  function drawLists() {
    const shown = jobs.filter(matches);
    const hasCost = jobs.some(job => typeof job.cost === 'number');
    const why = jobs.length
      ? 'No job matches the filter.'
      : ['No jobs yet. Start one with ', h('code', {}, 'batchctl submit'), '.'];
    patch(lists,
      group('Live', shown.filter(isLive), most, hasCost),
      group('Past', shown.filter(job => !isLive(job)), most, hasCost),
      !shown.length && empty(why));
  }

  root.addEventListener('input', () => {
    Object.assign(filter, { text: text.value, state: state.value });
    drawLists();
  });
  onClick(root, 'more', () => {
    most *= 3;
    drawLists();
  });

  function draw(data) {
    document.title = 'Jobs · batchctl';
    jobs = [...data.jobs].reverse();
    patch(summary, `${counted(jobs.length, 'job')} on cluster ${data.cluster}`);
    drawLists();
  }

  return { tab: 'jobs', url: 'api/jobs', root, draw, canChange: () => true };
}
