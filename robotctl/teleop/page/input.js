// Mouse, touch and keyboard. All three make the same gestures on the picture: begin, move, end.

import { beginToolDrag, endJog, jogKey } from "./jog.js";
import { send } from "./link.js";
import { pixelAt, withinPicture, zoom } from "./picture.js";
import { beginMark, remove } from "./sketch.js";
import { $, activeMode, dismiss, mayEdit, onChange, state, tell, update } from "./state.js";

const CLICK_PX = 6, CURSOR_STEP_PX = 10, DRAG_PERIOD_MS = 30;
const REACH_PX = { touch: 22, other: 13 };
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const stage = $("stage");
let gesture = null, press = null, mode = "none";

function beginHand(pixel) {
  let sentMs = 0;
  send("grab", { pixel });
  return {
    move(to) {
      if (performance.now() - sentMs < DRAG_PERIOD_MS) return;
      sentMs = performance.now();
      send("drag", { pixel: to });
    },
    end(to) {
      send("drag", { pixel: to });
      send("release");
    },
    cancel: () => send("release"),
  };
}

function begin(pixel, device) {
  if (mode === "none") return null;
  dismiss();
  if (mode === "hand") return beginHand(pixel);
  return mode === "jog" ? beginToolDrag(pixel) : beginMark(mode, pixel, (REACH_PX[device] ?? REACH_PX.other) / zoom());
}

function finish(pixel) {
  if (pixel) gesture?.end(pixel);
  else gesture?.cancel();
  gesture = press = null;
}

function letGo() {
  finish();
  endJog();
}

function stop() {
  send("stop");
  if (!state.linked) tell({ text: "There is no link, so Stop may not arrive. If the arm moves, use its physical stop.", bad: true });
  letGo();
}

stage.onpointerdown = (event) => {
  if (!event.isPrimary || event.button) return;
  stage.setPointerCapture(event.pointerId);
  press = { x: event.clientX, y: event.clientY, dragged: Boolean(gesture) };
  update({ cursor: null });
  gesture ??= begin(pixelAt(event), event.pointerType);
};
stage.onpointermove = (event) => {
  if (!event.isPrimary) return;
  if (press) press.dragged ||= Math.hypot(event.clientX - press.x, event.clientY - press.y) > CLICK_PX;
  if (press ? press.dragged : !state.cursor) gesture?.move(pixelAt(event));
};
stage.onpointerup = (event) => {
  if (!event.isPrimary || !press) return;
  const action = press.dragged ? "end" : (gesture?.onClick ?? "cancel");
  if (action === "wait") press = null;
  else finish(action === "end" ? pixelAt(event) : null);
};
stage.onpointercancel = stage.oncontextmenu = letGo;
stage.onblur = () => update({ cursor: null });

function moveCursor([du, dv], fine) {
  const [u, v] = state.cursor ?? [state.setup.width / 2, state.setup.height / 2];
  const step = !state.cursor ? 0 : fine ? 1 : Math.max(2, Math.round(CURSOR_STEP_PX / zoom()));
  stage.focus();
  update({ cursor: withinPicture([u + du * step, v + dv * step]) });
  gesture?.move(state.cursor);
}

function clickCursor() {
  if (gesture) return finish(state.cursor);
  gesture = begin(state.cursor);
  if (gesture?.onClick === "end") finish(state.cursor);
}

function onKey(event) {
  const { key, target } = event, arrow = ARROWS[key];
  if (key === " " || key === "Escape") return event.repeat || stop(), true;
  if (target.matches("input") || event.altKey) return false;
  if (event.ctrlKey || event.metaKey) return key === "z" && ($("undo").click(), true);
  if (arrow && mode === "jog") return event.repeat || jogKey(event, arrow), true;
  if (arrow && mode !== "none") return moveCursor(arrow, event.shiftKey), true;
  if (event.repeat) return false;
  if (key === "Enter" && target === stage && state.cursor && mode !== "jog") return clickCursor(), true;
  if ((key === "Delete" || key === "Backspace") && state.selected && mayEdit()) return finish(), remove(state.selected), true;
  const button = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key.toLowerCase());
  if (button && !button.closest("[hidden]:not(.panel)")) button.click();
  return Boolean(button);
}

addEventListener("keydown", (event) => onKey(event) && event.preventDefault(), true);
addEventListener("keyup", (event) => {
  // Space would otherwise also press whichever button has the focus, which may be Go.
  if (event.key === " ") event.preventDefault();
  // macOS reports no key as coming up while Command is down.
  if (event.key === "Meta") endJog();
  else jogKey(event);
}, true);
addEventListener("blur", () => (press ? letGo() : endJog()));
document.addEventListener("visibilitychange", letGo);
// Stop acts as the button goes down. Its click, for keyboards and screen readers, has no pointer behind it.
$("stop").onpointerdown = stop;
$("stop").onclick = (event) => event.detail || stop();

onChange(() => {
  if (mode === activeMode()) return;
  mode = stage.dataset.mode = activeMode();
  letGo();
});
