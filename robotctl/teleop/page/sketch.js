// The goal as it is drawn: arrows and keep-still marks, with their history.

import { send } from "./link.js";
import { $, html, icon, mayEdit, onChange, state, tell, update } from "./state.js";

const MAX_MARKS = 16, MAX_UNDO = 100;
const history = [];

export const isEmpty = ({ moves, keep }) => !moves.length && !keep.length;

export function remember() {
  if (history.push(state.sketch) > MAX_UNDO) history.shift();
}

function show(sketch) {
  update({ sketch, draft: null, plan: null, refusal: null, video: null });
  send("sketch", sketch);
}

export function commit(sketch) {
  remember();
  show(sketch);
}

export function remove({ list, index }) {
  update({ selected: null });
  commit({ ...state.sketch, [list]: state.sketch[list].filter((_, other) => other !== index) });
}

/** The end of a mark that is nearest to a pixel, within `reach`. `end` is 0 or 1 on an arrow. */
function handleAt([u, v], reach) {
  const handles = [
    ...state.sketch.moves.flatMap((move, index) => move.map((pixel, end) => ({ list: "moves", index, end, pixel }))),
    ...state.sketch.keep.map((pixel, index) => ({ list: "keep", index, pixel })),
  ];
  const gap = ({ pixel }) => Math.hypot(pixel[0] - u, pixel[1] - v);
  return handles.filter((handle) => gap(handle) <= reach).sort((one, other) => gap(one) - gap(other))[0];
}

/** A gesture that edits the mark at a pixel, or else adds one. */
export function beginMark(mode, pixel, reach) {
  const draft = structuredClone(state.sketch), found = handleAt(pixel, reach), kind = mode === "keep" ? "keep" : "moves";
  if (!found && draft[kind].length >= MAX_MARKS) {
    return tell({ text: `A goal has at most ${MAX_MARKS} marks of a kind; remove one first.`, bad: true });
  }
  const { list, index, end } = found ?? { list: kind, end: 1, index: draft[kind].push(kind === "keep" ? pixel : [pixel, pixel]) - 1 };
  update({ selected: found ?? null, draft: found ? null : draft });
  const move = (to) => {
    if (list === "keep") draft.keep[index] = to;
    else draft.moves[index][end] = to;
    update({ draft });
  };
  return {
    move,
    // A click on a mark only selects it, and a new arrow waits for a second click.
    onClick: found ? "cancel" : list === "moves" ? "wait" : "end",
    end(to) {
      move(to);
      commit(draft);
    },
    cancel: () => update({ draft: null }),
  };
}

function row(list, index, badge, text) {
  const pressed = state.selected?.list === list && state.selected.index === index;
  const select = () => update({ selected: pressed ? null : { list, index } });
  const removal = { class: "bare", "aria-label": `Remove ${text}`, disabled: !mayEdit(), onclick: () => remove({ list, index }) };
  return html(
    "li", {},
    html("button", { class: "row", "aria-pressed": String(pressed), onclick: select }, badge, html("span", {}, text)),
    html("button", removal, icon("close")),
  );
}

let listed;

onChange(() => {
  const { moves, keep } = state.sketch, name = (pixel) => pixel.map(Math.round).join(",");
  $("undo").disabled = !mayEdit() || !history.length;
  $("clear").disabled = !mayEdit() || isEmpty(state.sketch);
  const key = JSON.stringify([state.sketch, state.selected, mayEdit()]);
  if (key === listed) return;
  listed = key;
  const buttons = () => [...$("marks").querySelectorAll("button")], focused = buttons().indexOf(document.activeElement);
  $("marks").replaceChildren(
    ...moves.map((move, index) => row("moves", index, html("i", {}, index + 1), move.map(name).join(" → "))),
    ...keep.map((pixel, index) => row("keep", index, html("i", { class: "keep" }), `keep ${name(pixel)}`)),
  );
  if (focused >= 0) (buttons()[focused] ?? $("stage")).focus();
});

$("undo").onclick = () => {
  update({ selected: null });
  show(history.pop());
};
$("clear").onclick = () => commit({ moves: [], keep: [] });
