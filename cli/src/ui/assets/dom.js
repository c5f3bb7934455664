function build(create, spec, attributes, children) {
  const [tag, ...classes] = spec.split('.');
  const element = create(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (name === 'class') classes.push(value);
    else if (name === 'style') Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? '' : value);
  }
  if (classes.length) element.setAttribute('class', classes.join(' '));
  append(element, children);
  return element;
}

// Strings become text nodes, which is all that keeps users' text from being read as markup.
function append(parent, children) {
  for (const child of children) {
    if (Array.isArray(child)) append(parent, child);
    else if (child || child === 0) parent.append(child);
  }
}

const html = tag => document.createElement(tag);
const vector = tag => document.createElementNS('http://www.w3.org/2000/svg', tag);

export const h = (spec, attributes = {}, ...children) => build(html, spec, attributes, children);
export const s = (spec, attributes = {}, ...children) => build(vector, spec, attributes, children);

// Edits in place, so that scrolling, focus, selected text and open sections outlive a poll.
// Listeners are not carried over: they belong on an ancestor (see `onClick`).
export function patch(parent, ...children) {
  const fresh = document.createDocumentFragment();
  append(fresh, children);
  patchChildren(parent, fresh);
}

const keyOf = node => node.dataset?.key;

function patchChildren(parent, fresh) {
  const keyed = new Map([...parent.children].filter(keyOf).map(node => [keyOf(node), node]));
  const wanted = [...fresh.childNodes];
  const keys = new Set(wanted.map(keyOf));
  for (const [key, node] of keyed) if (!keys.has(key)) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    const old = keyOf(node) ? keyed.get(keyOf(node)) : next;
    const fits = old?.nodeName === node.nodeName && keyOf(old) === keyOf(node);
    if (fits) patchNode(old, node);
    if (fits && old === next) next = next.nextSibling;
    else parent.insertBefore(fits ? old : node, next);
  }
  while (next) {
    const extra = next;
    next = next.nextSibling;
    extra.remove();
  }
}

function patchNode(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === 'open' || value === old.getAttribute(name)) continue;
    // The content security policy refuses the attribute, but not the property.
    if (name === 'style') old.style.cssText = fresh.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

// Calls `act` with the value of the nearest `data-NAME`.
export function onClick(root, name, act) {
  root.addEventListener('click', event => {
    const target = event.target.closest(`[data-${name}]`);
    if (target) act(target.dataset[name]);
  });
}

export const isLive = job => ['queued', 'running', 'committing'].includes(job.state);
export const words = name => name.replaceAll('_', ' ');
export const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
export const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

export const COLOURS = 10;
export const colourOf = stage => `c${stage % COLOURS}`;

export const badge = state => h('span.badge', { class: state }, words(state));
export const empty = (...text) => h('p.empty', {}, text);
export const figure = (text, attributes = {}) => h('td.num', attributes, text);
export const stageButton = id =>
  h('button.stage-button', { class: colourOf(id), 'data-stage': id }, `Stage ${id}`);

export function tiles(pairs) {
  const tile = ([name, value]) => h('div', {}, h('dt', {}, name), h('dd', {}, value));
  return h('dl.tiles', { 'data-key': 'tiles' }, pairs.filter(Boolean).map(tile));
}

// A heading that starts with # is that of a column of numbers.
export function table(headings, rows) {
  const th = text => (text[0] === '#' ? h('th.num', {}, text.slice(1)) : h('th', {}, text));
  const head = h('thead', {}, h('tr', {}, headings.filter(Boolean).map(th)));
  return h('div.card.scroll', {}, h('table', {}, head, h('tbody', {}, rows)));
}

const NONE = '–';
const optional = format => value => (value === null || value === undefined ? NONE : format(value));
const whole = new Intl.NumberFormat('en-US', { maximumFractionDigits: 0 });
const cents = new Intl.NumberFormat('en-US', {
  minimumFractionDigits: 2,
  maximumFractionDigits: 2,
});
const small = new Intl.NumberFormat('en-US', { maximumSignificantDigits: 2 });
const two = number => String(number).padStart(2, '0');

export const count = optional(whole.format);
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;
export const cost = optional(value => (value > 0 && value < 0.01 ? small : cents).format(value));
export const seconds = optional(ms => (ms < 99950 ? (ms / 1000).toFixed(1) : count(ms / 1000)));
export const unlessZero = (format, value) => (value ? format(value) : h('span.faint', {}, NONE));

export const duration = optional(ms => {
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 59950) return `${(ms / 1000).toFixed(1)} s`;
  const total = Math.round(ms / 1000);
  if (total < 3600) return `${Math.floor(total / 60)} min ${two(total % 60)} s`;
  return `${Math.floor(total / 3600)} h ${two(Math.floor(total / 60) % 60)} min`;
});

export const bytes = optional(size => {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  let unit = 0;
  for (; size >= 1024 && unit < units.length - 1; unit++) size /= 1024;
  return `${size.toFixed(unit && size < 100 ? 1 : 0)} ${units[unit]}`;
});

export function localTime(iso) {
  const at = new Date(iso);
  const day = `${at.getFullYear()}-${two(at.getMonth() + 1)}-${two(at.getDate())}`;
  const time = [at.getHours(), at.getMinutes(), at.getSeconds()].map(two).join(':');
  return h('time', { datetime: iso, title: iso }, `${day} ${time}`);
}
