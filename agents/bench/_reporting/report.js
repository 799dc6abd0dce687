const byId = (id) => document.getElementById(id);
const { films, rows } = JSON.parse(byId("data").textContent);

byId("split")?.addEventListener("change", ({ target }) => {
  document.querySelectorAll(".losses").forEach((view, place) => { view.hidden = place !== target.selectedIndex; });
});

function svg(parent, tag, attributes = {}) {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  return element;
}

function animate() {
  const [task, agent, stage, play] = ["task", "agent", "stage", "play"].map(byId);
  let film, boxes, isPlaying;

  function chooseTask() {
    film = films[task.selectedIndex];
    stage.max = film.frames.length - 1;
    stage.value = 0;
    byId("screen").setAttribute("viewBox", `0 0 ${film.width} ${film.height}`);
    agent.replaceChildren(...film.trackers.map(({ place }) => new Option(rows[place].label, place)));
    agent.value = film.focus;
    const labels = film.trackers.map(({ place, ratio, regret, seed }) => {
      const label = byId("choice").content.firstElementChild.cloneNode(true);
      const [box, , name, figures] = label.children;
      label.style.setProperty("--color", rows[place].color);
      // Many squares would hide each other.
      box.checked = film.trackers.length <= 4 || rows[place].label === "exact-dp";
      box.onchange = draw;
      name.textContent = rows[place].label;
      figures.textContent = `${ratio} times the optimum, regret ${regret}` + (rows[place].seeds > 1 ? `, seed ${seed}` : "");
      return label;
    });
    byId("agents").replaceChildren(...labels);
    boxes = labels.map((label) => label.firstElementChild);
    chooseAgent();
  }

  function chooseAgent() {
    boxes[agent.selectedIndex].checked = true;
    draw();
  }

  function draw() {
    const now = stage.valueAsNumber;
    byId("frame").setAttribute("href", film.frames[now]);
    byId("shown").value = `stage ${now * film.every}`;
    drawSquares(now);
    drawAgent(film.trackers[agent.selectedIndex], now);
  }

  function drawSquares(now) {
    const squares = byId("squares");
    const visible = film.trackers.filter((_, index) => boxes[index].checked);
    squares.replaceChildren();
    visible.forEach(({ path, place }, index) => {
      // Squares are nested, so that agents in the same place all show.
      const inset = index * film.side * Math.min(0.08, 0.4 / visible.length);
      const [x, y] = path[now].map((center) => center - Math.floor(film.side / 2) + inset);
      const group = svg(squares, "g");
      group.style.setProperty("--color", rows[place].color);
      svg(group, "polyline", { points: path.slice(Math.max(0, now - 4), now + 1).join(" ") });
      svg(group, "rect", { x, y, width: film.side - 2 * inset, height: film.side - 2 * inset });
    });
  }

  function drawAgent({ place, seen, caption, regrets }, now) {
    const picture = byId("seen");
    picture.hidden = !seen;
    if (seen) picture.src = film.seen[seen[now]];
    picture.onload = () => picture.classList.toggle("wide", picture.naturalWidth > picture.naturalHeight);
    byId("saw").textContent = caption;

    const moves = byId("moves");
    const most = Math.max(1, ...regrets);
    moves.parentElement.hidden = !regrets.length;
    moves.replaceChildren();
    moves.setAttribute("viewBox", `0 0 ${film.frames.length} 1`);
    moves.style.setProperty("--color", rows[place].color);
    svg(moves, "rect", { class: "now", x: now, width: 1, height: 1 });
    regrets.forEach((regret, x) => svg(moves, "rect", { x: x + 0.1, width: 0.8, y: 1 - regret / most, height: regret / most }));
    byId("move").textContent = (regrets[now] ?? 0).toLocaleString("en-US");
  }

  function setPlaying(value) {
    isPlaying = value;
    play.textContent = value ? "Pause" : "Play";
  }

  task.onchange = chooseTask;
  agent.onchange = chooseAgent;
  play.onclick = () => setPlaying(!isPlaying);
  stage.oninput = () => { setPlaying(false); draw(); };
  setPlaying(!matchMedia("(prefers-reduced-motion)").matches);
  setInterval(() => {
    if (isPlaying) {
      stage.value = (stage.valueAsNumber + 1) % film.frames.length;
      draw();
    }
  }, 400);
  chooseTask();
}

if (films.length) animate();
