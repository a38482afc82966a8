// The lists of past pushes, episodes and goals, and the player. A replay only shows pictures: the arm stays still.

import { capitalised } from "./figures.js";
import { send } from "./link.js";
import { commit } from "./sketch.js";
import { $, decodeJpeg, html, icon, inControl, isDoing, onChange, paint, say, state, tell, update } from "./state.js";

const PLAY_PERIOD_MS = 300;
let film = null, asked = 0, playing = false;

const pathOf = (...parts) => ["library", ...parts].map(encodeURIComponent).join("/");
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

async function read(...parts) {
  try {
    const response = await fetch(pathOf(...parts));
    if (response.ok) return await response.json();
    tell({ text: await response.text(), bad: true });
  } catch {
    tell({ text: "The console does not answer; check the link.", bad: true });
  }
  return null;
}

async function showFrame(number) {
  const shown = film, bitmap = await decodeJpeg(shown.frames[number]);
  if (shown !== film) return bitmap.close();
  const size = { width: bitmap.width, height: bitmap.height };
  paint($("past"), bitmap);
  $("scrub").value = number;
  update({ replay: { ...film, size, number, step: film.steps[number] } });
}

async function open(title, dataset, ...parts) {
  const request = ++asked, found = await read(...parts);
  if (!found || request !== asked) return;
  [film, playing] = [{ ...found, title, dataset }, true];
  $("scrub").max = film.frames.length - 1;
  showFrame(0);
}

function openEpisode(dataset, number) {
  Object.assign($("episode"), { max: dataset.episodes, value: number });
  open(`${dataset.name}, episode ${number} of ${dataset.episodes}`, dataset, "datasets", dataset.name, number - 1);
}

function close() {
  film = null;
  asked++;
  update({ replay: null });
}

function row(item, detail, onclick, ...extras) {
  const made = new Date(item.made).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
  const text = html("span", {}, item.name, html("small", {}, item.error ?? detail()), html("small", {}, made));
  return html("li", {}, html("button", { class: "row", disabled: Boolean(item.error), onclick }, text), ...extras);
}

export async function refreshLibrary() {
  const found = !$("panel-library").hidden && (await read());
  if (!found) return;
  const pushRow = (item) =>
    row(item, () => `${capitalised(item.ending)}, ${counted(item.actions, "action")}`, () => open(item.name, null, "pushes", item.name));
  const datasetRow = (item) => row(item, () => counted(item.episodes, "episode"), () => openEpisode(item, item.episodes));
  const goalRow = (item) => {
    const link = { class: "bare", href: pathOf("goals", item.name), download: item.name, "aria-label": `Download ${item.name}` };
    const recall = () => (close(), send("recall", { name: item.name }));
    return row(item, () => (/\.png$/i.test(item.name) ? "Goal image" : "Goal"), recall, html("a", link, icon("download")));
  };
  $("pushes").replaceChildren(...found.pushes.map(pushRow));
  $("datasets").replaceChildren(...found.datasets.map(datasetRow));
  $("goals").replaceChildren(...found.goals.map(goalRow));
  say("folder", `Kept in ${found.folder}`);
}

onChange(() => {
  const { replay } = state;
  $("player").hidden = $("past").hidden = !replay;
  $("legend").hidden = Boolean(replay);
  if (!replay) return;
  $("episode-choice").hidden = !replay.dataset;
  $("again").hidden = !replay.moves;
  $("again").disabled = !inControl() || isDoing("pushing", "collecting");
  $("play").querySelector("use").setAttribute("href", playing ? "#i-pause" : "#i-go");
});

setInterval(() => {
  if (!film || !playing || !state.replay) return;
  const next = Number($("scrub").value) + 1;
  playing = next < film.frames.length - 1;
  showFrame(Math.min(next, film.frames.length - 1));
}, PLAY_PERIOD_MS);
$("play").onclick = () => {
  playing = !playing;
  showFrame(playing && $("scrub").value === $("scrub").max ? 0 : Number($("scrub").value));
};
$("scrub").oninput = () => {
  playing = false;
  showFrame(Number($("scrub").value));
};
$("episode").onchange = () => $("episode").reportValidity() && openEpisode(film.dataset, $("episode").valueAsNumber || 1);
$("live").onclick = close;
$("again").onclick = () => {
  const { moves, keep, size } = state.replay, { width, height } = state.setup;
  if (size.width !== width || size.height !== height) return tell({ text: "That push was seen by another camera; draw the goal anew.", bad: true });
  close();
  commit({ moves, keep });
};
