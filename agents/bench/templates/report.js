const byId = (id) => document.getElementById(id);
const all = (selector) => document.querySelectorAll(selector);
const { films, rows, measure } = JSON.parse(byId("data").textContent);

byId("split")?.addEventListener("change", ({ target }) => {
  all(".split").forEach((view, place) => { view.hidden = place !== target.selectedIndex; });
});

for (const type of ["pointerover", "focusin"]) {
  addEventListener(type, ({ target }) => {
    const place = target.closest?.(".profile [data-place]")?.dataset.place;
    all(".profile [data-place]").forEach((each) => each.classList.toggle("picked", each.dataset.place === place));
  });
}

function svg(parent, tag, attributes, color) {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  if (color) element.style.setProperty("--color", color);
  return element;
}

function nameOf([dx, dy]) {
  const part = (move, less, more) => move && (move < 0 ? less : more) + (Math.abs(move) > 1 ? ` ${Math.abs(move)}` : "");
  return [part(dy, "UP", "DOWN"), part(dx, "LEFT", "RIGHT")].filter(Boolean).join("+") || "STAY";
}

// A tracker's steps are [state, action, regret, the optimal actions], one for each stage of the film.
function animate() {
  const [task, agent, stage, play, marks] = ["task", "agent", "stage", "play", "marks"].map(byId);
  const ticked = new Set(measure === "score" ? ["exact-dp"] : ["exact-dp", "greedy"]);
  let film, followed, isPlaying;
  const tracker = () => film.trackers[agent.selectedIndex];
  const firstMistake = () => tracker().steps.findIndex(([, , regret]) => regret);
  const labelOf = ({ label, seed }) => label + (seed ? `, seed ${seed}` : "");
  const center = ([state]) => {
    const { origin: [left, top], spacing, columns } = film.lattice;
    return [left + spacing * (state % columns), top + spacing * Math.floor(state / columns)];
  };

  function chooseTask() {
    film = films.find(({ key }) => key === task.value);
    const { origin: [left, top], spacing, columns, rows: lines } = film.lattice;
    const across = (count, line) => Array.from({ length: count + 1 }, (_, n) => line(n * spacing - (spacing >> 1))).join("");
    const corner = (origin) => origin - (spacing >> 1);
    byId("lattice").setAttribute("d", across(columns, (x) => `M${left + x} ${corner(top)}v${lines * spacing}`)
      + across(lines, (y) => `M${corner(left)} ${top + y}h${columns * spacing}`));
    byId("screen").setAttribute("viewBox", `0 0 ${film.width} ${film.height}`);
    const [shown, count] = [film.stages.length, film.targets.length];
    byId("skips").textContent = shown < count ? `This film skips stages: it shows ${shown} of the task's ${count}, so an agent may seem to jump.` : "";
    stage.value = 0;
    agent.replaceChildren(...film.trackers.map((each) => new Option(labelOf(each))));
    const places = [followed, ...film.stars].map((name) => film.trackers.findIndex(({ label }) => label === name));
    agent.selectedIndex = places.find((place) => place >= 0) ?? 0;
    listAgents();
  }

  function listAgents() {
    byId("agents").replaceChildren(...film.trackers.map((each) => {
      const label = byId("choice").content.firstElementChild.cloneNode(true);
      const [box, , name, figures] = label.children;
      label.style.setProperty("--color", rows[each.label].color);
      box.disabled = each === tracker();
      box.checked = box.disabled || ticked.has(each.label);
      box.onchange = () => { ticked[box.checked ? "add" : "delete"](each.label); draw(); };
      name.textContent = labelOf(each);
      figures.textContent = `${measure} ${each.score}` + (each.lost ? `, lost at stage ${film.stages[each.steps.length - 1]}` : "");
      return label;
    }));
    stage.max = tracker().steps.length - 1; // The film ends with the followed agent's episode.
    byId("mistake").disabled = firstMistake() < 0;
    draw();
  }

  function draw() {
    const now = stage.valueAsNumber;
    byId("frame").setAttribute("href", film.frames[now]);
    byId("shown").value = `stage ${film.stages[now]}`;
    drawMarks(now);
    describe(tracker(), now);
    showSeen(tracker(), now);
  }

  function drawMarks(now) {
    const { spacing } = film.lattice;
    const targets = film.stages.map((each) => film.targets[each]);
    const trail = (points, color) => svg(marks, "polyline", { points: points.slice(Math.max(0, now - 4), now + 1).join(" ") }, color);
    const visible = film.trackers.filter((each) => each === tracker() || ticked.has(each.label));
    marks.replaceChildren();
    visible.forEach(({ steps, label }, index) => {
      // Squares are nested, so that agents in the same place all show.
      const half = spacing * (0.5 - index * Math.min(0.08, 0.4 / visible.length));
      const [x, y] = center(steps[now] ?? steps.at(-1));
      trail(steps.map(center), rows[label].color);
      svg(marks, "rect", { x: x - half, y: y - half, width: 2 * half, height: 2 * half, class: steps[now] ? "" : "ended" }, rows[label].color);
    });
    const [cx, cy] = targets[now];
    trail(targets, "#ffdd33");
    svg(marks, "circle", { id: "ring", cx, cy, r: Math.max(film.width, film.height) / 40 }, "#ffdd33");

    const { steps, controls, label } = tracker();
    const [, action = null, , best = []] = steps[now] ?? [];
    for (const each of action === null ? [] : [...best, action]) {
      const [dx, dy] = controls[each].map((move) => move * spacing);
      const [length, tip] = [0.9 * Math.hypot(dx, dy), spacing / 6];
      const d = length ? `M0 0H${length}l${-tip} ${-tip}m0 ${2 * tip}L${length} 0` : `M0 ${tip / 2}a1 1 0 1 1 0 ${-tip}a1 1 0 1 1 0 ${tip}`;
      const transform = `translate(${center(steps[now])}) rotate(${Math.atan2(dy, dx) * 180 / Math.PI})`;
      svg(marks, "path", { class: "action", d, transform }, each === action ? rows[label].color : "#fff");
    }
  }

  function describe({ label, steps, controls, lost }, now) {
    const [, action = null, regret, best] = steps[now] ?? [];
    const names = (actions) => actions.map((each) => nameOf(controls[each])).join(" or ");
    const end = `${lost ? "It lost the target" : "The episode ended"} at stage ${film.stages[steps.length - 1]}.`;
    byId("move").textContent = now >= steps.length - 1 ? end
      : action === null ? "Its action wasn't stored."
      : regret ? `It chose ${names([action])}, and the optimal action is ${names(best)}. That adds a regret of ${regret.toLocaleString("en-US")}.`
      : `It chose ${names([action])}, which is optimal.`;

    const moves = byId("moves");
    const most = Math.max(...steps.map((step) => step[2]));
    moves.replaceChildren();
    moves.setAttribute("viewBox", `0 0 ${steps.length} 1`);
    moves.style.setProperty("--color", rows[label].color);
    byId("now").style.left = `${100 * (now + 0.5) / steps.length}%`;
    steps.forEach(([, , own], x) => {
      const height = Math.max(own / most, 0.08); // Even the smallest mistake can be seen.
      if (own) svg(moves, "rect", { x: x + 0.1, width: 0.8, y: 1 - height, height });
    });
  }

  // Each frame that it saw is a square of `span` regions around it, with a ring where the target is in that frame.
  function showSeen({ steps, sees, view }, now) {
    byId("seen").replaceChildren();
    if (!view) {
      byId("saw").textContent = sees ? "To see what this agent saw, give this task's name to --animate." : "This agent sees no picture.";
      return;
    }
    const [[x, y], side] = [center(steps[now]), view.span * film.lattice.spacing];
    view.offsets.forEach((offset, place) => {
      const [tx, ty] = film.targets[Math.min(Math.max(film.stages[now] + offset, 0), film.targets.length - 1)];
      const [cx, cy] = [0.5 + (tx - x) / side, 0.5 + (ty - y) / side];
      const panel = byId("seen").appendChild(document.createElement("div"));
      const frame = svg(panel, "svg", { viewBox: "0 0 1 1", role: "img", "aria-label": "What the agent saw" });
      svg(frame, "image", { href: view.pictures[now], x: -place, width: view.offsets.length, height: 1, preserveAspectRatio: "none" });
      svg(frame, "circle", { cx, cy, r: 0.09 });
      const isOut = Math.min(cx, cy) < 0 || Math.max(cx, cy) >= 1;
      panel.append((offset ? `${Math.abs(offset)} ${offset > 0 ? "ahead" : "back"}` : "now") + (isOut ? ": out of view" : ""));
    });
    byId("saw").textContent = `What it saw${view.code && `, before that was encoded as ${view.code}`}. The rings mark the target, and were no part of the picture.`;
  }

  function setPlaying(value) {
    isPlaying = value;
    play.textContent = value ? "Pause" : "Play";
  }

  function stopAt(now) {
    setPlaying(false);
    stage.value = now;
    draw();
  }

  task.append(...films.map(({ key, task: name }) => new Option(name, key)));
  all("a[data-film]").forEach((link) => link.addEventListener("click", () => {
    task.value = link.dataset.film;
    followed = link.dataset.label;
    chooseTask();
  }));
  task.onchange = chooseTask;
  agent.onchange = () => { followed = tracker().label; listAgents(); };
  play.onclick = () => setPlaying(!isPlaying);
  stage.oninput = () => stopAt(stage.valueAsNumber);
  byId("back").onclick = () => stopAt(stage.valueAsNumber - 1);
  byId("forward").onclick = () => stopAt(stage.valueAsNumber + 1);
  byId("mistake").onclick = () => stopAt(firstMistake());
  byId("moves").onclick = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    stopAt(Math.floor(tracker().steps.length * (clientX - left) / width));
  };
  setPlaying(!matchMedia("(prefers-reduced-motion)").matches);
  setInterval(() => {
    if (isPlaying) {
      stage.value = (stage.valueAsNumber + 1) % tracker().steps.length;
      draw();
    }
  }, 500);
  chooseTask();
}

if (films.length) animate();
