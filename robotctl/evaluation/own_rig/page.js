// Shows the server's latest view, and sends back the operator's answer. Pixel centres are at whole numbers.
const $ = (id) => document.getElementById(id);
let view = { turn: -1 };
let pictures = [];
let clicks = [];

function shape(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

function draw(svg, picture, points, goals = []) {
  svg.replaceChildren();
  if (!picture) return;
  const { src, width, height } = picture;
  const r = width / 70;
  svg.setAttribute("viewBox", `-0.5 -0.5 ${width} ${height}`);
  svg.append(shape("image", { href: src, x: -0.5, y: -0.5, width, height }));
  goals.forEach(([cx, cy], index) => {
    const [x1, y1] = points[index];
    svg.append(shape("g", { class: "goal" }, shape("line", { x1, y1, x2: cx, y2: cy }), shape("circle", { cx, cy, r })));
  });
  points.forEach((point, index) => {
    if (!point) return;
    const [cx, cy] = point;
    const label = shape("text", { x: cx + 1.3 * r, y: cy - r, "font-size": 2.5 * r }, String(index + 1));
    svg.append(shape("g", {}, shape("circle", { cx, cy, r }), shape("circle", { cx, cy, r: r / 12 }), label));
  });
}

function render() {
  const points = view.points_px ?? [];
  const complete = clicks.length === points.length;
  $("text").textContent = view.text;
  $("arrange").hidden = view.stage !== "arrange";
  $("click").hidden = view.stage !== "click";
  $("next").textContent = complete ? "All are marked." : `Where is point ${clicks.length + 1}?`;
  $("submit").disabled = !complete;
  $("gone").disabled = complete;
  $("undo").disabled = !clicks.length;
  draw($("first"), pictures[0], points, view.goals_px);
  draw($("second"), pictures[1], clicks);
}

function mark(pixel) {
  if (view.stage === "click" && clicks.length < view.points_px.length) clicks.push(pixel);
  render();
}

async function post(path, body) {
  try {
    const reply = await fetch(path, { method: "POST", body: JSON.stringify(body) });
    $("trouble").textContent = await reply.text();
  } catch {
    $("trouble").textContent = "robotctl does not answer. If the arm is moving, use the physical stop.";
  }
}

const answer = (fields) => post("answer", { turn: view.turn, ...fields });
$("start").onclick = () => answer({});
$("finish").onclick = () => answer({ finish: true });
$("submit").onclick = () => answer({ points_px: clicks, collided: $("collided").checked, left_workspace: $("left").checked });
$("gone").onclick = () => mark(null);
$("undo").onclick = () => { clicks.pop(); render(); };
$("stop").onclick = () => post("stop", {});
document.onkeydown = (event) => { if (event.key === "Escape") post("stop", {}); };
$("second").onclick = (event) => {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform($("second").getScreenCTM().inverse());
  mark([x, y]);
};

async function load(index, turn) {
  const reply = await fetch(`picture/${index}?turn=${turn}`);
  if (!reply.ok) return null; // A newer view has replaced it.
  const image = new Image();
  image.src = URL.createObjectURL(await reply.blob());
  await image.decode();
  return image;
}

try {
  while (view.stage !== "over") {
    const reply = await fetch(`view?after=${view.turn}`);
    if (reply.status === 204) continue;
    const next = await reply.json();
    const loaded = await Promise.all(Array.from({ length: next.pictures }, (_, index) => load(index, next.turn)));
    for (const picture of pictures) if (picture) URL.revokeObjectURL(picture.src);
    [view, pictures, clicks] = [next, loaded, []];
    $("collided").checked = $("left").checked = false;
    render();
  }
} catch {
  [view, pictures] = [{ stage: "over", text: "The run has ended. See the terminal." }, []];
  render();
}
