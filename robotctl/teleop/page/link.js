// The WebSocket. Text from the server is an object of changed topics, and bytes are a frame.

import { state, update } from "./state.js";

const RETRY_MS = 1000, SILENCE_MS = 3000;
const NOTHING_KNOWN = { plan: null, refusal: null, video: null, progress: null, camera_error: null };
let socket, silence;

export function send(type, fields = {}) {
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ type, ...fields }));
}

export function connect(onTopics, onFrame) {
  // A tab that was watching does not come back in control.
  const url = new URL(state.control && state.control !== "yours" ? "link?watch" : "link", location.href);
  url.protocol = url.protocol.replace("http", "ws");
  socket = new WebSocket(url);
  socket.binaryType = "arraybuffer";
  socket.onopen = () => update({ ...NOTHING_KNOWN, linked: true });
  socket.onmessage = ({ data }) => {
    // A link that drops without closing shows only by its silence.
    clearTimeout(silence);
    silence = setTimeout(update, SILENCE_MS, { linked: false });
    if (!state.linked) update({ linked: true });
    if (typeof data !== "string") return onFrame(data);
    const { ping, ...topics } = JSON.parse(data);
    if (ping) send("pong", { ping });
    if (Object.keys(topics).length) onTopics(topics);
  };
  socket.onclose = () => {
    update({ linked: false });
    setTimeout(connect, RETRY_MS, onTopics, onFrame);
  };
}

// A page that is left may be kept alive for the Back button, link and all.
addEventListener("pagehide", () => socket.close());
