import { empty, h, patch } from './dom.js';
import { jobView } from './job.js';
import { jobsView } from './jobs.js';
import { nodesView } from './nodes.js';

const POLL_MS = 2000;
const TIMEOUT_MS = 30000;

const [main, banner, pulse] = ['view', 'banner', 'pulse'].map(id => document.getElementById(id));
let leaving = new AbortController();

// A view is {tab, url, root, draw(data), canChange(data)}.
function viewAt(hash, left) {
  if (['', '#', '#/'].includes(hash)) return jobsView();
  if (hash === '#/nodes') return nodesView();
  const id = /^#\/jobs\/([\w-]+)$/.exec(hash)?.[1];
  return id ? jobView(id, left) : null;
}

async function get(url) {
  const options = { cache: 'no-store', signal: AbortSignal.timeout(TIMEOUT_MS) };
  const response = await fetch(url, options).catch(() => {
    throw new Error('The server does not answer.');
  });
  const body = await response.text();
  if (!response.ok) throw new Error(`${body.trim()} (HTTP ${response.status})`);
  return body;
}

function draw(view, data) {
  const began = performance.now();
  if (!view.root.isConnected) main.replaceChildren(view.root);
  view.draw(data);
  // Forces the layout, so that the figure includes it.
  main.getBoundingClientRect();
  document.body.dataset.drawnMs = (performance.now() - began).toFixed(1);
}

function complain(error, isStale) {
  const title = isStale ? 'This page is out of date.' : 'This page could not be loaded.';
  patch(banner,
    h('strong', {}, title), ` ${error.message} `, h('span.muted', {}, 'Trying again…'));
  banner.hidden = false;
  pulse.hidden = true;
  if (!isStale) main.replaceChildren();
}

async function poll(view, left, drawnBody) {
  if (left.aborted) return;
  let canChange = true;
  try {
    if (!document.hidden || drawnBody === undefined) {
      const body = await get(view.url);
      if (left.aborted) return;
      if (body !== drawnBody) {
        const data = JSON.parse(body);
        draw(view, data);
        drawnBody = body;
        canChange = view.canChange(data);
      }
      banner.hidden = true;
      pulse.hidden = !canChange;
    }
  } catch (error) {
    if (left.aborted) return;
    complain(error, drawnBody !== undefined);
  }
  if (canChange) setTimeout(poll, POLL_MS, view, left, drawnBody);
}

function route() {
  leaving.abort();
  leaving = new AbortController();
  delete document.body.dataset.drawnMs;
  document.title = 'batchctl';
  banner.hidden = pulse.hidden = true;
  const view = viewAt(location.hash, leaving.signal);
  for (const tab of ['jobs', 'nodes']) {
    document.getElementById(`to-${tab}`).ariaCurrent = view?.tab === tab ? 'page' : null;
  }
  main.replaceChildren(empty(view ? 'Loading…' : 'There is no such page.'));
  if (view) poll(view, leaving.signal);
}

addEventListener('hashchange', route);
route();
