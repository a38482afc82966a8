// The figures beside the picture: the distance left and its plot, the replan time, and the predicted video.

import { $, decodeJpeg, onChange, paint, say, state, svg, update } from "./state.js";

const VIDEO_PERIOD_MS = 380, VIDEO_REST = 2, MIN_ACTIONS = 10;

export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

const figure = (id, value) => say(id, value ?? "–", (value ?? null) === null ? "none" : "");

function plot(distances, shown) {
  const { width, height } = $("plot").getBoundingClientRect(), left = 28, top = 6, bottom = height - 18;
  const ceiling = Math.ceil(Math.max(...distances, distances.length ? 1 : 100) / 20) * 20;
  const span = Math.max(MIN_ACTIONS, Math.ceil((distances.length - 1) / 5) * 5);
  const x = (action) => left + ((width - left - 4) * action) / span, y = (mm) => bottom - ((bottom - top) * mm) / ceiling;
  const label = (text, at, anchor) => svg("text", { x: at[0], y: at[1], "text-anchor": anchor }, text);
  const points = distances.map((mm, action) => [x(action), y(mm)]);
  $("plot").replaceChildren(
    ...[0, ceiling / 2, ceiling].flatMap((mm) => [
      svg("path", { class: "grid", d: `M${left},${y(mm)}H${width}` }),
      label(mm, [left - 6, y(mm) + 4], "end"),
    ]),
    label(0, [left, height - 2], "start"),
    label(`${span} actions`, [width, height - 2], "end"),
    ...(points[shown] ? [
      svg("path", { class: "area", d: `M${points.join("L")}V${bottom}H${left}z` }),
      svg("path", { class: "line", d: `M${points.join("L")}` }),
      svg("circle", { cx: points[shown][0], cy: points[shown][1], r: 3.5 }),
    ] : []),
  );
}

onChange(() => {
  const { replay } = state, plan = replay ? null : state.plan, progress = replay ?? state.progress;
  const distances = progress?.distances_mm ?? (plan ? [plan.distance_mm] : []);
  const shown = Math.min(replay?.number ?? Infinity, distances.length - 1);
  figure("distance", distances[shown]?.toFixed(distances[shown] < 10 ? 1 : 0));
  figure("replan", plan?.replan_ms ?? progress?.replan_ms);
  figure("actions", progress && shown >= 0 ? shown : null);
  say("ending", progress?.ending ? capitalised(progress.ending) : "", progress?.ending === "reached" ? "good" : "warn");
  plot(distances, shown);
});
new ResizeObserver(() => update()).observe($("plot"));

let video = null, tick = 0;

async function showVideo() {
  const playing = video, count = video?.frames.length, number = Math.min(tick++ % (count + VIDEO_REST), count - 1);
  const bitmap = playing && (await decodeJpeg(playing.frames[number]));
  if (playing !== video) return bitmap?.close();
  if (bitmap) paint($("video"), bitmap);
  $("video").hidden = !bitmap;
  $("no-video").hidden = Boolean(bitmap);
  say("video-step", bitmap ? `${number + 1} of ${count}` : "");
}

onChange(() => {
  const wanted = state.replay ? null : state.video;
  if (video === wanted) return;
  [video, tick] = [wanted, 0];
  showVideo();
});
setInterval(() => video && !document.hidden && showVideo(), VIDEO_PERIOD_MS);
