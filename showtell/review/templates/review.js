const STRAY = "What you typed did not reach a caption, so Enter accepts nothing. Press Esc to go on.";
const VIEWS = ["waiting", "skipped", "reviewed", "wrong", "all"], SHOWN = 6, MILLISECONDS_TO_SEARCH = 200;
const ONLY = { "": "Any decision", "decision=review": "Needs review", "decision=publish": "Could be published", "verdict=edit": "Corrected", "verdict=accept": "Accepted" };

// The current list, filters and position. They are kept in the URL, so they survive a reload.
let place = { view: "waiting", start: 0, search: "", only: "", column: "", value: "", grid: "", before: "", ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
let state = null, isSearching = false, loads = 0, looksWaited = 0, changes = [];
let cards = [];  // the grid's photos, which change only when the person moves on
const unticked = kept("unticked", {});  // by photo: whether its caption was rejected in the grid

const isFiltered = () => Boolean(place.search || place.only || place.column);

function lineFor(each, verdict, caption, { model_caption, confidence } = choices(each)[0]) {
  const in_turn = place.view === "waiting" && !isFiltered();
  return { key: each.key, file_hash: each.file_hash, name: each.name, verdict, caption, model_caption, confidence, seen: each.seen, in_turn };
}

const ticked = () => cards.filter((each) => byId(`tick-${each.key}`)?.checked);

function drawActions() {
  const replaces = photo?.verdict && chosen > 0, isJudged = Boolean(photo?.verdict) || photo?.view === "wrong";
  byId("accept").firstChild.textContent = place.grid ? `Accept ${counted(ticked().length, "caption")}`
    : photo?.held_out ? "Save" : isEdited() ? "Save correction" : replaces ? "Replace caption" : "Accept";
  byId("accept").disabled = place.grid ? !ticked().length : !photo;
  for (const id of ["edit", "skip", "wrong"]) byId(id).disabled = !photo || (id === "wrong" && photo.held_out);
  byId("edit").hidden = Boolean(place.grid);
  byId("skip").hidden = byId("wrong").hidden = isJudged || Boolean(place.grid);
  byId("withdraw").hidden = !isJudged;
}

const thumbnail = ({ key, file_hash, name }, number) => made(
  "button", { id: `go-${key}`, title: name, onclick: () => exclusively(() => load({ start: state.start + number, grid: "" }, key)) },
  made("img", { alt: name, fetchPriority: "low", src: `/photos/${file_hash}?small` }),
);

function drawGrid(photos) {
  cards = photos;
  byId("grid").hidden = !photos.length;
  byId("grid").replaceChildren(...photos.map((each, number) => {
    const { caption } = choices(each)[0], isOpen = Boolean(caption) && !each.verdict && each.view !== "wrong" && !edits[each.key]?.isShown;
    const tick = made("input", { id: `tick-${each.key}`, type: "checkbox", checked: isOpen && !unticked[each.key], disabled: !isOpen });
    tick.onchange = () => {
      unticked[each.key] = !tick.checked;
      keep("unticked", unticked);
      drawActions();
    };
    const why = each.verdict ? "reviewed" : each.view === "wrong" ? "marked wrong" : !caption ? "Held out: open it, and write its caption." : isOpen ? "" : "has your edit";
    const note = made("span", { className: "soft" }, why), opener = thumbnail(each, number);
    opener.firstChild.onerror = () => {
      Object.assign(tick, { checked: false, disabled: true });
      Object.assign(note, { className: "bad", textContent: "The photo cannot be shown." });
      drawActions();
    };
    return made("figure", { className: "card" }, opener,
      made("label", { title: each.name }, tick, made("span", { dir: "auto" }, caption, " ", note)),
      made("ul", {}, made("li", { className: "soft", title: each.path }, each.name), ...labelItems({ ...each.context, ...each.labels })));
  }));
}

function fill(select, options, value) {
  if (select.length !== options.length) select.replaceChildren(...options.map(([each, text]) => new Option(text, each)));
  select.value = value;
}

function drawState() {
  const { files, captioned, counts, copies, found, publishable, problems, start } = state, isDone = captioned === files, { view } = place;
  const isShown = Boolean(photo || cards.length), isQueue = view === "waiting" && !isFiltered();
  for (const button of document.querySelectorAll("nav button")) {
    button.setAttribute("aria-current", button.dataset.view === view);
    button.lastChild.textContent = counts[button.dataset.view].toLocaleString("en");
  }
  fill(byId("only"), [...Object.entries(ONLY), ...state.reasons.map((reason) => [`reason=${reason}`, `Reason: ${reason}`])], place.only);
  const values = Object.entries(state.columns).flatMap(([column, all]) => all.map((value) => [JSON.stringify([column, value]), `${column}: ${value}`]));
  fill(byId("label"), [[JSON.stringify(["", ""]), "Any row"], ...values], JSON.stringify([place.column, place.value]));
  byId("label").hidden = !values.length;
  byId("layout").ariaPressed = Boolean(place.grid);
  byId("progress").replaceChildren(...withCode([
    isFiltered() ? `Found ${counted(found, "photo")}${view === "all" ? "" : " in this list"}.` : view === "waiting" || view === "all" ? "Least certain first." : "Latest first.",
    !isDone && `Captioned ${captioned.toLocaleString("en")} of ${counted(files, "file")} so far.`,
    isQueue && publishable && `${publishable === counts.waiting ? "All" : publishable.toLocaleString("en")} could be published without review.`,
    copies && `${counted(copies, "repeat")} of a photo will get that photo's caption.`,
    isQueue && state.spot_checks.sentence,
    place.grid && isShown && "Untick what is not right. Click a photo to correct it.",
  ].filter(Boolean).join(" ")));

  const [title, lead] = isFiltered() ? ["Nothing is found", view === "all" ? "" : "Try the All list, which has every photo."]
    : view !== "waiting" && view !== "all" ? [`No photo is ${view}`, ""]
    : !isDone ? ["Captioning…", "A photo appears as soon as the model has loaded and captioned it."]
    : ["Nothing is left to review", [counts.skipped && `You skipped ${counted(counts.skipped, "photo")}.`, state.next_run.needed && "For more verdicts, start review again with more photos."].filter(Boolean).join(" ")];
  drawEmpty(!isShown, title, lead);
  drawNextRun(state.next_run);

  byId("more").hidden = !isShown;
  byId("previous").disabled = start === 0;
  byId("next").disabled = start + step() >= found;
  const upcoming = photo ? state.photos.map(thumbnail).slice(1) : [], ids = (all) => [...all].map(({ id }) => id).join();
  if (ids(upcoming) !== ids(byId("upcoming").children)) byId("upcoming").replaceChildren(...upcoming);

  byId("problems").hidden = !problems.count;
  const cut = problems.count > problems.first.length ? `, of which these are the first ${problems.first.length}` : "";
  byId("problems").firstChild.textContent = `${counted(problems.count, "item")} cannot be read${cut}`;
  byId("problems").lastChild.replaceChildren(...problems.first.map((sentence) => made("li", {}, sentence)));
  drawActions();
}

// Return how many photos fit on the screen. The grid shows no more, because one key accepts them all.
function screenful() {
  const columns = Math.max(2, Math.floor(main.clientWidth / 220));
  const rows = Math.max(1, Math.floor((innerHeight - byId("progress").getBoundingClientRect().bottom - scrollY - 110) / 270));
  byId("grid").style.setProperty("--columns", columns);
  return columns * Math.min(rows, 6);
}

const step = () => (place.grid ? cards.length : 1);
const query = (at, more) => new URLSearchParams({ ...at, count: at.grid ? screenful() : SHOWN, first: "", ...more });

function draw() {
  drawPhoto(place.grid ? null : state.photos[0]);
  drawGrid(place.grid ? state.photos : []);
  history.replaceState(null, "", `#${new URLSearchParams({ ...place, first: photo?.key ?? "" })}`);
}

// Move to another place, or to the photo `first`.
async function load(moves = {}, first = "") {
  const wanted = { ...place, ...moves }, turn = ++loads, answer = await ask(`/state?${query(wanted, { first })}`);
  if (turn !== loads) return;
  if (answer.error) return failed(answer, () => load(moves, first));
  [state, place] = [answer, { ...wanted, start: answer.start }];
  draw();
  drawState();
  scrollTo(0, 0);
  search();
}

const show = (first = "") => load({}, place.grid ? "" : first);

// Poll for new counts and order while captioning continues, without changing the open photo.
async function look() {
  const isShown = Boolean(photo || cards.length);
  if (!state || (isShown && state.captioned === state.files)) return;
  const before = loads, answer = await ask(`/state?${query(place, { first: photo?.key ?? "" })}`);
  if (answer.error || before !== loads || isBusy) return;
  state = answer;
  // Wait a moment before showing a photo, so that the least confident of several comes first.
  if (!isShown && state.photos.length && (state.captioned === state.files || ++looksWaited > 2)) draw();
  drawState();
  search();
}

// Fetch alternative captions for this photo and the next, one request at a time so verdicts are not delayed.
async function search() {
  const wanted = photo && [photo, state.photos[1]].find((each) => each && !othersOf(each));
  if (isSearching || !wanted) return;
  isSearching = true;
  const answer = await ask(`/photos/${wanted.key}/alternatives`);
  isSearching = false;
  if (answer.error && !answer.status) return setTimeout(search, MILLISECONDS_BETWEEN_LOOKS);
  alternatives.set(wanted.key, answer.alternatives ?? `No alternatives. ${answer.error}`);
  if (photo?.key === wanted.key) drawChoices();
  search();
}

async function judge(kind) {
  if (!photo || (kind === "wrong" && photo.held_out)) return;
  if (kind !== "accept" && !byId("withdraw").hidden) return move(1);
  const { key, name } = photo, verdict = kind === "accept" && isEdited() ? "edit" : kind;
  const caption = { accept: tidy(box.value), wrong: photo.caption }[kind];
  if (kind === "accept" && /^[ -~]?$/.test(caption)) {
    complain("Write a caption of more than one letter, or skip this photo with F4.");
    return edit();
  }
  const about = kind === "accept" ? `“${caption}” for ${name}` : `${name} is ${kind === "skip" ? "skipped" : "wrong"}`;
  const answer = await post([lineFor(photo, verdict, caption, choices()[kind === "accept" ? chosen : 0])], about);
  if (answer.status === 409) {
    await load({}, key);
    return complain(`Not saved: ${answer.error} ${verdict === "edit" ? "Save again to replace that with yours, or press Esc." : "Keep that, or choose again."}`);
  }
  if (answer.error) return failed(answer, () => judge(kind), "Not saved.");
  if (verdict === "edit") delete edits[key];
  noteEdit(false);
  say(`${answer.ids.length ? "Saved" : "Unchanged"}: ${about}`);
  // The photo has left the queue. In another list it may have stayed, or moved.
  await load({}, place.view === "waiting" ? "" : state.photos[1]?.key ?? "");
}

function acceptGrid() {
  const lines = ticked().map((each) => lineFor(each, "accept", each.caption));
  const moveOn = (saved) => load({ start: state.start + cards.length - (place.view === "all" ? 0 : saved) });
  if (lines.length) return save(lines, `${counted(lines.length, "caption")} accepted`, moveOn);
}

// Undo every log line of the photo, because otherwise an earlier caption would come back.
function withdraw() {
  if (byId("withdraw").hidden) return;
  const { key, file_hash, name, lines } = photo;
  return save(undoing(lines.map((id) => ({ id, key, file_hash, name }))), `the verdict on ${name} is withdrawn`, () => load({}, key));
}

async function preview() {
  const wanted = () => ({ phrase: byId("phrase").value, by: byId("by").value }), asked = wanted();
  const answer = asked.phrase.trim() ? await ask(`/replacements?${query(place, asked)}`) : { found: 0, changes: [] };
  if (JSON.stringify(asked) !== JSON.stringify(wanted())) return;
  changes = answer.changes ?? [];
  const rest = answer.found > changes.length ? ` of ${answer.found.toLocaleString("en")}. Repeat it for the rest` : "";
  byId("found").textContent = answer.error ?? `This changes ${counted(changes.length, "caption")}${rest}.`;
  byId("preview").replaceChildren(...changes.map((each) => made("li", {},
    made("img", { alt: each.name, loading: "lazy", src: `/photos/${each.file_hash}?small` }),
    made("span", { dir: "auto" }, made("del", { className: "soft" }, each.before), made("br"), each.after))));
  byId("confirm").disabled = !changes.length;
}

function replace() {
  byId("replacing").close();
  const lines = changes.map((each) => ({ ...lineFor(each, "edit", each.after), in_turn: false }));
  return save(lines, `“${byId("phrase").value}” is replaced in ${counted(lines.length, "caption")}`, () => load());
}

const move = (steps) => load({ start: Math.max(0, state.start + steps * step()) });

// A search looks in every list. Emptying it returns to the list where it began.
const isSearchStale = () => byId("search").value.trim() !== place.search;
function applySearch() {
  const search = byId("search").value.trim(), before = place.search ? place.before : place.view;
  if (isSearchStale()) return load({ search, start: 0, before, view: search ? "all" : before || place.view });
}

function afterAPause(action) {
  let timer;
  return () => { clearTimeout(timer); timer = setTimeout(action, MILLISECONDS_TO_SEARCH); };
}

function openTools(isOpen) {
  byId("find").ariaExpanded = isOpen;
  byId("tools").classList.toggle("open", isOpen);
}

// Until the results of a search are shown, no key may act on the photo from before it.
const alone = (action) => () => exclusively(isSearchStale() ? applySearch : action);
const ACTIONS = {
  ...SHARED_ACTIONS,
  accept: alone(() => (place.grid ? acceptGrid() : judge("accept"))),
  edit,
  skip: alone(() => judge("skip")),
  wrong: alone(() => judge("wrong")),
  withdraw: alone(withdraw),
  previous: alone(() => move(-1)),
  next: alone(() => move(1)),
  layout: alone(() => load({ grid: place.grid ? "" : "on" })),
  find: () => openTools(byId("find").ariaExpanded !== "true"),
  replace: () => { byId("replacing").showModal(); preview(); },
  confirm: alone(replace),
  cancel: () => byId("replacing").close(),
};
const KEYS = {
  Enter: ACTIONS.accept, F2: ACTIONS.wrong, F4: ACTIONS.skip, F7: ACTIONS.layout, F8: ACTIONS.undo, F9: ACTIONS.redo, F10: ACTIONS.withdraw,
  F3: () => { openTools(true); byId("search").select(); },
  F6: alone(() => load({ view: VIEWS[(VIEWS.indexOf(place.view) + 1) % VIEWS.length], start: 0 })),
  PageUp: ACTIONS.previous, PageDown: ACTIONS.next, ArrowUp: () => chooseNext(-1), ArrowDown: () => chooseNext(1),
  ArrowRight: () => Boolean(photo) && document.activeElement !== box && edit(),
  Escape: () => choose(chosen),
};

for (const button of document.querySelectorAll("nav button")) button.onclick = alone(() => load({ view: button.dataset.view, start: 0 }));
byId("search").value = place.search;
byId("search").oninput = afterAPause(applySearch);
byId("search").onblur = () => isSearchStale() && exclusively(applySearch);
byId("search").onkeydown = ({ key, target }) => { if (key === "Enter") target.blur(); };
byId("only").onchange = ({ target }) => exclusively(() => load({ only: target.value, start: 0 }));
byId("label").onchange = ({ target }) => {
  const [column, value] = JSON.parse(target.value);
  exclusively(() => load({ column, value, start: 0 }));
};
// After a choice with the mouse, the keys go to the caption again.
for (const select of document.querySelectorAll("select")) select.onpointerdown = () => select.addEventListener("change", () => select.blur(), { once: true });
const previewSoon = afterAPause(preview);
byId("phrase").oninput = byId("by").oninput = () => { byId("confirm").disabled = true; previewSoon(); };

if (!VIEWS.includes(place.view)) place.view = "waiting";
openTools(isFiltered());
begin(ACTIONS, () => load({ start: Number(place.start) || 0 }, place.first ?? ""));
