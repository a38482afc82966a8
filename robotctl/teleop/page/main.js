// The header, the buttons, and the start.

import "./input.js";
import "./overlay.js";
import { capitalised } from "./figures.js";
import { counted, refreshLibrary } from "./library.js";
import { connect, send } from "./link.js";
import { onFrame } from "./picture.js";
import { isEmpty, remember } from "./sketch.js";
import { $, dismiss, inControl, isDoing, mayEdit, mayMove, onChange, say, state, tell, update } from "./state.js";

const HINTS = {
  move: "Drag from an object to its goal, or click twice. A second arrow sets its turn. Arrow keys and Enter work too.",
  keep: "Click an object that the arm must leave alone. Drag any mark to change it; Delete removes the selected one.",
  jog: "Drag the white ring under the tool, or hold the arrow keys; Shift gives small steps. Let go to halt.",
  hand: "Drag a simulated object to another place. This works during a push too.",
};
const all = (selector) => document.querySelectorAll(selector);

function activity() {
  const { status, arm, progress } = state;
  if (!state.linked) return [state.setup ? "No link" : "Connecting", "bad"];
  if (arm.fault) return ["Fault", "bad"];
  if (arm.resting) return ["Motors cooling", "warn"];
  if (status.paused) return [progress?.waiting ? "Paused" : "Pausing", "warn"];
  if (status.activity !== "idle") return [capitalised(status.activity), "busy"];
  return state.stale || arm.unready ? ["Not ready", "warn"] : ["Ready", "good"];
}

function badge() {
  const { replay, status, collection } = state;
  if (replay) return [`Replay, not live: ${replay.title}\nFrame ${replay.number + 1} of ${replay.frames.length}: ${replay.step.caption}`, "warn"];
  if (isDoing("collecting")) return [`Collecting: ${collection?.done ?? 0} of ${collection?.total ?? "…"}. This goes on when the tab is closed.`, "busy"];
  return status.recording ? [`Recording: ${counted(state.recorded, "action")}`, "bad"] : [""];
}

function hint() {
  if (state.linked && !inControl()) return "This tab watches, and can stop the arm. Take control to drive it.";
  if (!isDoing("pushing")) return HINTS[state.mode];
  return `The arm looks and plans again after each action. ${state.setup.editable ? "Drag the object away, and watch it recover." : ""}`;
}

function showStatus() {
  const { setup, arm, status, collection, mode } = state;
  say("robot", setup?.robot ?? "");
  say("activity", ...activity());
  say("control", { yours: "In control", taken: "Watching: another tab has control", free: "Watching" }[state.control] ?? "", inControl() ? "good" : "warn");
  say("badge", ...badge());
  say("hint", hint());
  say("fault-cause", arm.fault ?? "");
  say("unready", arm.unready ?? "");
  say("height", state.tool?.lowered ? "Lowered" : "Lifted");
  say("hop", state.tool?.lowered ? "Lift" : "Lower");
  say("park", setup?.lifts === false ? "Back off" : "Lift away");
  say("record", status.recording ? "Finish" : "Record");
  $("record").ariaPressed = Boolean(status.recording);
  const shown = {
    control: state.linked, take_control: state.linked && !inControl(), badge: badge()[0], fault: arm.fault, unready: arm.unready,
    new_scene: setup?.simulated, hop: setup?.lifts, height: setup?.lifts,
    "goal-section": mode !== "jog", "jog-section": mode === "jog", "run-section": collection,
  };
  for (const [id, isShown] of Object.entries(shown)) $(id).hidden = !isShown;
  for (const button of all(".modes button")) {
    button.ariaPressed = button.dataset.mode === mode;
    button.hidden = button.dataset.mode === "hand" && !setup?.editable;
    button.disabled = !mayEdit();
  }
  if (!collection) return;
  Object.assign($("run-bar"), { max: collection.total, value: collection.done });
  say("run-count", `${collection.done} of ${collection.total}`);
  say("run-folder", `${counted(collection.frames, "frame")} added to ${collection.folder}`);
}

function enableButtons() {
  const { status, plan, draft, sketch } = state, idle = isDoing("idle"), free = mayMove() && idle;
  const canPush = (free && plan && !draft) || (mayMove() && status.paused);
  const enabled = {
    go: canPush, step: canPush, pause: inControl() && isDoing("pushing") && !status.paused,
    reset: inControl() && idle, save_goal: inControl() && sketch.moves.length && !state.refusal,
    hop: free, park: free, new_scene: free, collect: free, capture: mayEdit() && idle && !state.stale,
    record: status.recording ? inControl() : free,
  };
  for (const [id, isEnabled] of Object.entries(enabled)) $(id).disabled = !isEnabled;
}

function onTopics({ notice, library, ...topics }) {
  if (notice) tell(notice);
  if (library !== undefined) refreshLibrary();
  if (topics.sketch && JSON.stringify(topics.sketch) !== JSON.stringify(state.sketch)) {
    if (inControl() && !isEmpty(state.sketch)) remember();
    topics.selected = null;
  }
  update(topics);
}

for (const id of ["pause", "reset", "park", "new_scene", "save_goal", "capture", "take_control"]) {
  $(id).onclick = () => send(id);
}
for (const id of ["go", "step"]) $(id).onclick = () => send(id, { sketch: state.sketch });
$("hop").onclick = () => send(state.tool.lowered ? "lift" : "lower");
$("record").onclick = () => send(state.status.recording ? "end_recording" : "record");
$("collect").onclick = () => $("episodes").reportValidity() && send("collect", { episodes: $("episodes").valueAsNumber });
addEventListener("click", ({ target }) => target.closest("button:not(#stop)") && dismiss(), true);
for (const button of all(".modes button")) button.onclick = () => update({ mode: button.dataset.mode, cursor: null });
for (const button of all("nav button")) {
  button.onclick = () => {
    for (const other of all("nav button")) {
      other.ariaPressed = other === button;
      $(`panel-${other.dataset.panel}`).hidden = other !== button;
    }
    refreshLibrary();
  };
}

// A goal that could not be previewed on a stale picture gets another try.
let wasStale = false;
onChange(() => {
  const isUnseen = !state.plan && !state.refusal && !isEmpty(state.sketch);
  if (wasStale && !state.stale && isUnseen && mayEdit()) send("sketch", state.sketch);
  wasStale = state.stale;
});
onChange(showStatus);
onChange(enableButtons);
connect(onTopics, onFrame);
update();
