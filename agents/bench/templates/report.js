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
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  if (color) element.style.setProperty("--color", color);
}

function nameOf([dx, dy]) {
  const part = (move, less, more) => move && (move < 0 ? less : more) + (Math.abs(move) > 1 ? ` ${Math.abs(move)}` : "");
  return [part(dy, "UP", "DOWN"), part(dx, "LEFT", "RIGHT")].filter(Boolean).join("+") || "STAY";
}

// A tracker's steps are [state, action, regret, the optimal actions if that was a mistake].
function animate() {
  const [task, agent, stage, play, marks] = ["task", "agent", "stage", "play", "marks"].map(byId);
  const ticked = new Set(rows.flatMap(({ label }, place) => label === "exact-dp" || (label === "greedy" && measure !== "score") ? [place] : []));
  let film, followed, isPlaying;
  const tracker = () => film.trackers[agent.selectedIndex];
  const firstMistake = () => tracker().steps.findIndex(([, , regret]) => regret);
  const labelOf = ({ place, seed }) => rows[place].label + (rows[place].seeds > 1 ? `, seed ${seed}` : "");

  function chooseTask(seed) {
    film = films[task.value];
    const { origin: [left, top], spacing, columns, rows: lines } = film.lattice;
    const across = (count, line) => Array.from({ length: count + 1 }, (_, n) => line(n * spacing - (spacing >> 1))).join("");
    const corner = (origin) => origin - (spacing >> 1);
    byId("lattice").setAttribute("d", across(columns, (x) => `M${left + x} ${corner(top)}v${lines * spacing}`)
      + across(lines, (y) => `M${corner(left)} ${top + y}h${columns * spacing}`));
    byId("screen").setAttribute("viewBox", `0 0 ${film.width} ${film.height}`);
    Object.assign(stage, { max: film.stages.length - 1, value: 0 });
    agent.replaceChildren(...film.trackers.map((each) => new Option(labelOf(each))));
    const kept = film.trackers.findIndex((each) => each.place === followed && (seed ?? each.seed) === each.seed);
    const isFocus = kept < 0 || (seed === undefined && film.trackers[film.focus].place === followed);
    agent.selectedIndex = isFocus ? film.focus : kept;
    listAgents();
  }

  function listAgents() {
    byId("agents").replaceChildren(...film.trackers.map((each) => {
      const label = byId("choice").content.firstElementChild.cloneNode(true);
      const [box, , name, figures] = label.children;
      label.style.setProperty("--color", rows[each.place].color);
      box.disabled = each === tracker();
      box.checked = box.disabled || ticked.has(each.place);
      box.onchange = () => { ticked[box.checked ? "add" : "delete"](each.place); draw(); };
      name.textContent = labelOf(each);
      figures.textContent = `${measure} ${each.score}` + (each.lost ? `, lost at stage ${film.stages[each.steps.length - 1]}` : "");
      return label;
    }));
    byId("mistake").disabled = firstMistake() < 0;
    draw();
  }

  function draw() {
    const now = stage.valueAsNumber;
    byId("frame").setAttribute("href", film.frames?.[now] ?? "");
    byId("frame").style.display = film.frames ? "" : "none";
    byId("shown").value = `stage ${film.stages[now]}`;
    drawMarks(now);
    describe(tracker(), now);
  }

  function drawMarks(now) {
    const { origin: [left, top], spacing, columns } = film.lattice;
    const center = ([state]) => [left + spacing * (state % columns), top + spacing * Math.floor(state / columns)];
    const trail = (points, color) => svg(marks, "polyline", { points: points.slice(Math.max(0, now - 4), now + 1).join(" ") }, color);
    const visible = film.trackers.filter((each) => each === tracker() || ticked.has(each.place));
    marks.replaceChildren();
    visible.forEach(({ steps, place }, index) => {
      // Squares are nested, so that agents in the same place all show.
      const half = spacing * (0.5 - index * Math.min(0.08, 0.4 / visible.length));
      const [x, y] = center(steps[now] ?? steps.at(-1));
      trail(steps.map(center), rows[place].color);
      svg(marks, "rect", { x: x - half, y: y - half, width: 2 * half, height: 2 * half, class: steps[now] ? "" : "ended" }, rows[place].color);
    });
    const [cx, cy] = film.targets[now];
    trail(film.targets, "#ffdd33");
    svg(marks, "circle", { id: "ring", cx, cy, r: Math.max(film.width, film.height) / 40 }, "#ffdd33");

    const { steps, controls, place } = tracker();
    const [, action = null, , best = []] = steps[now] ?? [];
    for (const each of action === null ? [] : [...best, action]) {
      const [dx, dy] = controls[each].map((move) => move * spacing);
      const [length, tip] = [0.9 * Math.hypot(dx, dy), spacing / 6];
      const d = length ? `M0 0H${length}l${-tip} ${-tip}m0 ${2 * tip}L${length} 0` : `M0 ${tip / 2}a1 1 0 1 1 0 ${-tip}a1 1 0 1 1 0 ${tip}`;
      const transform = `translate(${center(steps[now])}) rotate(${Math.atan2(dy, dx) * 180 / Math.PI})`;
      svg(marks, "path", { class: "action", d, transform }, each === action ? rows[place].color : "#fff");
    }
  }

  function describe({ place, steps, controls, lost, view }, now) {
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
    moves.setAttribute("viewBox", `0 0 ${film.stages.length} 1`);
    moves.style.setProperty("--color", rows[place].color);
    svg(moves, "rect", { class: "now", x: now, width: 1, height: 1 });
    steps.forEach(([, , own], x) => {
      const height = Math.max(own / most, 0.08); // Even the smallest mistake can be seen.
      if (own) svg(moves, "rect", { x: x + 0.1, width: 0.8, y: 1 - height, height });
    });

    const picture = film.seen?.[view?.pictures[now]];
    Object.assign(byId("seen"), { hidden: !picture }, picture && { src: picture });
    byId("saw").textContent = view ? (picture ? view.caption : "")
      : !film.frames || rows[place].sees ? `To keep the page small, ${film.frames ? "what it saw" : "the footage"} is left out. To see it, give this task's name to --animate.`
      : "This agent sees no picture.";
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

  for (const [label, hasFootage] of [["With footage", true], ["Paths only", false]]) {
    const group = Object.assign(document.createElement("optgroup"), { label });
    films.forEach(({ task: name, frames, reason, trackers, focus }, index) => {
      const why = reason && films.length > 1 ? ` (${reason} for ${rows[trackers[focus].place].label})` : "";
      if (Boolean(frames) === hasFootage) group.append(new Option(name + why, index));
    });
    if (group.children.length) task.append(group);
  }
  all("a[data-film]").forEach((link) => link.addEventListener("click", () => {
    task.value = link.dataset.film;
    followed = Number(link.dataset.place);
    chooseTask(Number(link.dataset.seed));
  }));
  task.onchange = () => chooseTask();
  agent.onchange = () => { followed = tracker().place; listAgents(); };
  play.onclick = () => setPlaying(!isPlaying);
  stage.oninput = () => stopAt(stage.valueAsNumber);
  byId("back").onclick = () => stopAt(stage.valueAsNumber - 1);
  byId("forward").onclick = () => stopAt(stage.valueAsNumber + 1);
  byId("mistake").onclick = () => stopAt(firstMistake());
  byId("moves").onclick = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    stopAt(Math.floor(film.stages.length * (clientX - left) / width));
  };
  setPlaying(!matchMedia("(prefers-reduced-motion)").matches);
  setInterval(() => {
    if (isPlaying) {
      stage.value = (stage.valueAsNumber + 1) % film.stages.length;
      draw();
    }
  }, 500);
  chooseTask();
}

if (films.length) animate();
