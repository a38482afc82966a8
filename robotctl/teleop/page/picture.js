// The live picture, its age, and the way between the camera's pixels and the screen's.

import { send } from "./link.js";
import { $, onChange, paint, say, state, update } from "./state.js";

const STALE_MS = 1000, RATE_WINDOW_MS = 2000;
let exposedMs = null, still = false, shownMs = [], decoding = Promise.resolve();

const size = () => state.replay?.size ?? state.setup ?? { width: 1, height: 1 };

/** The camera's pixel under a pointer. A pixel's centre is at whole numbers. */
export function pixelAt({ clientX, clientY }) {
  const box = $("picture").getBoundingClientRect(), { width, height } = size();
  return withinPicture([((clientX - box.left) / box.width) * width - 0.5, ((clientY - box.top) / box.height) * height - 0.5]);
}

export function withinPicture([u, v]) {
  const bound = (value, count) => Math.round(Math.min(Math.max(value, 0), count - 1) * 100) / 100;
  return [bound(u, size().width), bound(v, size().height)];
}

/** CSS pixels for each of the camera's. */
export const zoom = () => $("stage").getBoundingClientRect().width / size().width;

export function onFrame(bytes) {
  const arrivedMs = performance.now(), end = 4 + new DataView(bytes).getUint32(0);
  const header = JSON.parse(new TextDecoder().decode(bytes.slice(4, end)));
  decoding = decoding
    .then(async () => {
      paint($("picture"), await createImageBitmap(new Blob([bytes.slice(end)])));
      [exposedMs, still] = [arrivedMs - 1000 * header.age_s, header.still];
      shownMs.push(performance.now());
      $("picture").dataset.frames = Number($("picture").dataset.frames ?? 0) + 1;
      const hasMoved = JSON.stringify(header.tool) !== JSON.stringify(state.tool);
      state.tool = header.tool;
      if (hasMoved && state.mode === "jog") update();
      if (state.stale) showAge();
    })
    .catch(console.error)
    // A hidden tab has no animation frames, and so asks for no pictures.
    .finally(() => requestAnimationFrame(() => send("shown")));
}

function showAge() {
  const nowMs = performance.now(), ageMs = nowMs - exposedMs;
  const stale = exposedMs === null || ageMs > STALE_MS || !state.linked;
  shownMs = shownMs.filter((atMs) => nowMs - atMs < RATE_WINDOW_MS);
  const rate = still ? "still" : `${Math.round((1000 * shownMs.length) / RATE_WINDOW_MS)} fps`;
  say("rate", stale ? "Not live" : `Live, ${rate}`, stale ? "warn" : "good");
  $("stale").hidden = !stale || Boolean(state.replay);
  $("stage").classList.toggle("stale", !$("stale").hidden);
  say("stale-title", exposedMs === null ? "No picture yet" : `Stale picture: ${Math.round(ageMs / 1000)} s old`);
  const unlinked = "No link to the console. That stops a push or a jog, but not a collection run. Trying again.";
  say("stale-cause", state.linked ? (state.camera_error ?? "Waiting for a newer frame.") : state.setup ? unlinked : "");
  if (stale !== state.stale) update({ stale });
}

onChange(() => {
  $("stage").style.setProperty("--aspect", size().width / size().height);
  showAge();
});
setInterval(showAge, 250);
new ResizeObserver(() => update()).observe($("stage"));
