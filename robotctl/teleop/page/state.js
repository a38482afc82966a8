// What the page knows, and the few ways in which it builds elements. Text is only ever set as text.

/** The server's topics, by their names, and then what only this page knows. */
export const state = {
  setup: null, control: null, status: { activity: "idle" }, arm: {}, sketch: { moves: [], keep: [] },
  plan: null, refusal: null, video: null, progress: null, collection: null, recorded: 0, camera_error: null,

  linked: false, stale: true, tool: null, mode: "move", selected: null, cursor: null, draft: null, replay: null,
};

const painters = [];
let scheduled = false;

export function onChange(painter) {
  painters.push(painter);
}

export function update(changes = {}) {
  Object.assign(state, changes);
  if (scheduled) return;
  scheduled = true;
  queueMicrotask(() => {
    scheduled = false;
    for (const painter of painters) painter();
  });
}

export const inControl = () => state.linked && state.control === "yours";
export const isDoing = (...activities) => activities.includes(state.status.activity);
export const mayEdit = () => inControl() && !state.replay && !isDoing("pushing", "collecting");
export const mayMove = () => inControl() && !state.replay && !state.stale && !state.arm.fault && !state.arm.unready;

/** What the pointer does now. During a push on the simulator, it drags objects. */
export function activeMode() {
  if (!inControl() || state.replay || state.stale || isDoing("collecting")) return "none";
  if (isDoing("pushing")) return state.setup.editable ? "hand" : "none";
  return state.mode;
}

export const $ = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false) element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const icon = (name) => svg("svg", { class: "icon" }, svg("use", { href: `#i-${name}` }));

/** Set an element's text and tone. Unchanged text is left alone, so that screen readers do not repeat it. */
export function say(id, text, tone = "") {
  if ($(id).textContent !== String(text)) $(id).textContent = text;
  $(id).dataset.tone = tone;
}

let noticeTimer;

export function tell({ text, bad = false, command = "" }) {
  say("notice-text", text);
  say("notice-command", command);
  $("notice").dataset.tone = bad ? "bad" : "good";
  $("notice").hidden = false;
  clearTimeout(noticeTimer);
  if (!bad && !command) noticeTimer = setTimeout(dismiss, 6000);
}

export function dismiss() {
  $("notice").hidden = true;
}

export function decodeJpeg(base64) {
  return createImageBitmap(new Blob([Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0))]));
}

export function paint(canvas, bitmap) {
  if (canvas.width !== bitmap.width) canvas.width = bitmap.width;
  if (canvas.height !== bitmap.height) canvas.height = bitmap.height;
  canvas.getContext("2d", { alpha: false }).drawImage(bitmap, 0, 0);
  bitmap.close();
}
