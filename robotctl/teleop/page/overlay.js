// Everything that is drawn over the picture. Marks keep their size on the screen, whatever the picture's.

import { zoom } from "./picture.js";
import { $, activeMode, isDoing, onChange, say, state, svg } from "./state.js";

const GOAL_RADIUS = 12, START_RADIUS = 9;
let scale = 1;

const at = ([u, v]) => [(u + 0.5) * scale, (v + 0.5) * scale];
const line = (pixels) => `M${pixels.map(at).join("L")}`;
const circle = (pixel, r) => ({ cx: at(pixel)[0], cy: at(pixel)[1], r });
const around = (pixel, d) => ({ d: `M${at(pixel)}${d}` });

/** A shape on a dark edge, which shows on any table. */
const edged = (tag, name, shape) => [svg(tag, { ...shape, class: `halo ${name}` }), svg(tag, { ...shape, class: name })];

function arrow([start, end], index, from = start) {
  const [x0, y0] = at(from), [x1, y1] = at(end), angle = Math.atan2(y1 - y0, x1 - x0);
  const back = (length, turn = 0, [x, y] = [x1, y1]) => [x - length * Math.cos(angle + turn), y - length * Math.sin(angle + turn)];
  const tip = back(GOAL_RADIUS + 4), shaft = `M${x0},${y0}L${tip}M${back(10, 0.5, tip)}L${tip}L${back(10, -0.5, tip)}`;
  const label = [svg("circle", { ...circle(start, START_RADIUS), class: "start" }), svg("text", { x: x0, y: y0 }, index + 1)];
  return svg(
    "g", { "data-move": index },
    ...(Math.hypot(x1 - x0, y1 - y0) > 2.5 * GOAL_RADIUS ? edged("path", "goal", { d: shaft }) : []),
    ...edged("circle", "goal", circle(end, GOAL_RADIUS)),
    ...edged("path", "goal", around(end, "h.01")),
    ...(from === start ? label : []),
  );
}

function keepMark(pixel) {
  return [
    ...edged("path", "keep", around(pixel, "m-11,-11h22v22h-22z")),
    svg("path", { ...around(pixel, "m-4,-4h8v8h-8z"), class: "solid" }),
  ];
}

function forecast({ rivals = [], rings = [], paths = [] }) {
  const rival = (path, rank) => {
    const name = rank ? "rival" : "rival best";
    const landing = edged("circle", "plain", circle(path[0], rank ? 3.5 : 6));
    return svg("g", { class: rank ? "faint" : "" }, ...edged("path", name, { d: line(path) }), ...landing);
  };
  return [
    ...rivals.map(rival).reverse(),
    ...rings.map((ring) => svg("path", { d: `${line(ring)}z`, class: "ring" })),
    ...paths.flatMap((path) => edged("path", "path", { d: line(path) })),
  ];
}

function toolMark({ tip, foot, lowered }) {
  return [
    ...(lowered ? [] : edged("path", "rival", { d: line([tip, foot]) })),
    ...edged("circle", "plain", { ...circle(foot, 17), "data-tool": "" }),
    ...edged("path", "plain", around(foot, "m-4,-24l4,-4l4,4m20,20l4,4l-4,4m-20,20l-4,4l-4,-4m-20,-20l-4,-4l4,-4")),
  ];
}

/** `points` is given while the points are on their way, and the arrows then start from them. */
function goalAndPlan({ moves = [], keep = [] }, plan, points) {
  return [
    ...forecast(plan ?? {}),
    ...keep.flatMap(keepMark),
    ...moves.map((move, index) => arrow(move, index, points?.[index])),
    ...(points ?? []).map((pixel) => svg("path", { ...around(pixel, "m0,-8l8,8l-8,8l-8,-8z"), class: "tracked" })),
  ];
}

function live() {
  const { setup, plan, draft, selected, refusal, cursor, tool } = state, sketch = draft ?? state.sketch;
  const mark = selected && sketch[selected.list][selected.index];
  const chosen = !mark ? [] : selected.list === "keep" ? [mark] : mark;
  return [
    ...edged("path", "reach", { d: `${line(setup.outline)}z` }),
    ...goalAndPlan(sketch, draft ? null : plan, isDoing("pushing") ? plan?.points : null),
    ...chosen.map((pixel) => svg("circle", { ...circle(pixel, 19), class: "plain" })),
    ...(refusal && !draft ? edged("circle", "refused", circle(refusal.pixel, 18)) : []),
    ...(activeMode() === "jog" && tool ? toolMark(tool) : []),
    ...(cursor ? edged("path", "plain", around(cursor, "m-18,0h12m12,0h12m-18,-18v12m0,12v12")) : []),
  ];
}

function replayed({ moves, keep, step }) {
  return [...goalAndPlan({ moves, keep }, step, step.points), ...(step.tool ? edged("circle", "plain", circle(step.tool.foot, 12)) : [])];
}

/** Put the reason beside the mark that was refused, inside the picture. */
function showRefusal() {
  const note = $("refusal"), { refusal, draft, replay } = state;
  note.hidden = !refusal || Boolean(draft || replay);
  if (note.hidden) return;
  say("refusal", refusal.text);
  const [x, y] = at(refusal.pixel), { clientWidth, clientHeight } = $("stage"), gap = 26;
  const fitsBelow = y + gap + note.offsetHeight < clientHeight;
  note.style.left = `${Math.max(6, Math.min(x - note.offsetWidth / 2, clientWidth - note.offsetWidth - 6))}px`;
  note.style.top = `${fitsBelow ? y + gap : y - gap - note.offsetHeight}px`;
}

onChange(() => {
  if (!state.setup) return;
  scale = zoom();
  $("overlay").replaceChildren(...(state.replay ? replayed(state.replay) : live()));
  showRefusal();
});
