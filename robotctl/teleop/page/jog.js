// Jogging. The arm takes steps only while this page keeps asking for them.

import { send } from "./link.js";
import { zoom } from "./picture.js";
import { mayMove, state, tell } from "./state.js";

const REPEAT_MS = 100, GRIP_PX = 34;
const keys = new Map();
let wish = null, timer;

function ask(fields) {
  if (!mayMove()) return endJog();
  wish = fields;
  timer ??= (send("jog", wish), setInterval(() => (mayMove() ? send("jog", wish) : endJog()), REPEAT_MS));
}

export function endJog() {
  keys.clear();
  if (!wish) return;
  clearInterval(timer);
  wish = timer = null;
  send("end_jog");
}

/** `direction` is left out when the key comes up. */
export function jogKey({ key, shiftKey }, direction) {
  if (direction) keys.set(key, direction);
  else if (!keys.delete(key)) return;
  const total = [0, 1].map((axis) => [...keys.values()].reduce((sum, each) => sum + each[axis], 0));
  if (keys.size) ask({ direction: total, fine: shiftKey });
  else endJog();
}

/** A gesture that the tool follows. It must begin on the tool's handle, so that a stray touch moves nothing. */
export function beginToolDrag(pixel) {
  const offset = state.tool.foot.map((value, axis) => value - pixel[axis]);
  if (Math.hypot(...offset) * zoom() > GRIP_PX) return tell({ text: "Drag the white ring under the tool, or use the arrow keys." });
  return { move: (to) => ask({ pixel: to.map((value, axis) => value + offset[axis]) }), end: endJog, cancel: endJog };
}
