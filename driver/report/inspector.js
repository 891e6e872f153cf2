// Under the timeline: what a step costs, the tile that holds it up, and the way to its neighbours and back.

const MAX_EQUAL_STEPS = 48;
const AWAITED = { move: "Waits for", launch: "Waits for" };

function inspect(run, number) {
  const panel = document.getElementById("step");
  if (!panel) return;
  const step = run?.steps[number];
  panel.hidden = !step;
  if (!step) return panel.replaceChildren();
  const link = (className, text, to) => button(className, text, { run: run.number, step: to });
  const total = step.causes.reduce((sum, time) => sum + time, 0);
  const share = `${((100 * total) / (run.cycles * run.tick || 1)).toFixed(1)}%`;
  const facts = [
    total ? `${count(total)} ${DATA.unit} on the critical path (${share})` : "Not on the critical path",
    step.tiles && `${count(step.tiles)} ${step.tiles > 1 ? "tiles" : "tile"}`,
    step.passes > 1 && `${count(step.passes)} passes`,
  ];
  const causes = DATA.causes.flatMap(([cause, name], i) => (step.causes[i] ? [legendKey(cause, `${name} ${count(step.causes[i])}`)] : []));
  const awaited = `${AWAITED[step.kind] ?? "Slowest:"} ${tileName(run, step.awaited)}`;
  const controls = [
    step.awaited !== null && button("primary", awaited, { tile: step.awaited }),
    origins[depthInHistory() - 1] && button("", "Back", { back: "" }),
    number > 0 && link("", "Previous step", number - 1),
    number + 1 < run.steps.length && link("", "Next step", number + 1),
  ];
  const equal = stepsWhere(run, (other, its) => other.row === step.row && its !== number).slice(0, MAX_EQUAL_STEPS);
  panel.replaceChildren(
    element("h3", "", ...badgeOf(run), `Step ${number}: ${step.name}`),
    element("p", "place", step.place),
    element("p", "legend", element("span", "key", facts.filter(Boolean).join(" · ")), ...causes),
    element("p", "controls", ...controls.filter(Boolean)),
    equal.length ? element("p", "controls small muted", "Steps like it:", ...equal.map((to) => link("link", String(to), to))) : "",
  );
}

// From a button anywhere on the page. Those of the panel itself add nothing to the history, so Back leaves it.
function jumpTo(runs, origin, picked) {
  const panel = document.getElementById("step");
  const stays = panel.contains(origin);
  if (!stays) beginJump(origin);
  pick(runs, picked);
  zoomToPick(runs[picked.run]);
  if (!stays) document.getElementById("timeline").scrollIntoView();
  panel.scrollIntoView({ block: "nearest" });
  const again = stays && [...panel.querySelectorAll("button")].find((each) => each.textContent === origin.textContent);
  (again || panel).focus({ preventScroll: true });
}
