const VIEWS = ["waiting", "skipped", "reviewed"], MILLISECONDS_BETWEEN_LOOKS = 1500, UNDO_DEPTH = 500;
const box = byId("caption"), main = document.querySelector("main");

let view = "waiting", state = null;
let photo = null;  // changes only when the person moves on, however the order does meanwhile
let chosen = 0, retry = null, isBusy = false, isSearching = false, loads = 0, looksWaited = 0;
let attempt = null;  // the last verdict sent without an answer
const alternatives = new Map();  // by photo: a list, or why there is none
let given = JSON.parse(sessionStorage.verdicts ?? "[]");  // this tab's, for undo

// What the keys 1 to 5 choose. A verdict that stands comes first, so that Enter keeps it.
function choices() {
  const others = photo.alternatives ?? alternatives.get(photo.file_hash);
  const written = [photo, ...(Array.isArray(others) ? others : [])].map(
    ({ caption, confidence, decision, reason }) => ({ caption, model_caption: caption, confidence, decision, reason, model_id: photo.model_id }),
  );
  const { verdict } = photo;
  return verdict ? [verdict, ...written.filter(({ caption }) => caption !== verdict.caption)] : written;
}

const typed = () => box.value.trim().replace(/\s+/g, " ");
const isEdited = () => Boolean(photo) && typed() !== choices()[chosen].caption.trim().replace(/\s+/g, " ");

function drawChoices() {
  const offered = choices(), choice = offered[chosen];
  byId("choices").replaceChildren(...offered.map((each, number) => {
    const button = fromTemplate("choice"), [key, words, note] = button.children;
    key.textContent = number + 1;
    words.textContent = each.caption;
    note.textContent = each.id ? (each.corrected ? "corrected" : "accepted") : each.confidence?.toFixed(2) ?? "";
    button.setAttribute("aria-pressed", number === chosen);
    button.onclick = () => choose(number);
    return button;
  }));
  if (choice.id) byId("trust").textContent = `This caption was ${choice.corrected ? "written" : "accepted"} by a person.`;
  else showTrust(byId("trust"), choice);
  const others = photo.alternatives ?? alternatives.get(photo.file_hash) ?? "Looking for alternatives…";
  byId("searching").textContent = Array.isArray(others) ? "" : others;
  drawActions();
}

function drawActions() {
  const replaces = photo?.verdict?.corrected && chosen > 0;
  byId("accept").firstChild.textContent = isEdited() ? "Save correction" : replaces ? "Replace correction" : "Accept";
  for (const id of ["accept", "edit", "skip"]) byId(id).disabled = !photo;
  byId("undo").disabled = !given.length;
  byId("withdraw").hidden = !photo?.verdict;
  byId("skip").hidden = Boolean(photo?.verdict);
}

function choose(number) {
  if (!photo || number >= choices().length) return;
  chosen = number;
  box.value = choices()[number].caption;
  drawChoices();
}

function drawPhoto(next) {
  photo = next ?? null;
  box.blur();
  byId("work").hidden = !photo;
  if (!photo) return drawActions();
  // A new element, since the old one would show the last photo beside this caption until it loads.
  const image = Object.assign(new Image(), { id: "photo", alt: byId("photo").alt, src: `/photos/${photo.file_hash}` });
  image.onerror = () => { byId("lost").hidden = !image.isConnected; };
  byId("lost").hidden = true;
  byId("photo").replaceWith(image);
  Object.assign(byId("name"), { textContent: photo.name, title: photo.path });
  choose(0);
}

function drawState() {
  const { files, captioned, counts, copies, publishable, problems, start } = state, isDone = captioned === files;
  for (const button of document.querySelectorAll("nav button")) {
    button.setAttribute("aria-current", button.dataset.view === view);
    button.lastChild.textContent = counts[button.dataset.view].toLocaleString("en");
  }
  byId("progress").textContent = [
    view === "waiting" ? "Least certain first." : "Latest first.",
    !isDone && `Captioned ${captioned.toLocaleString("en")} of ${counted(files, "file")} so far.`,
    view === "waiting" && publishable && `${publishable === counts.waiting ? "All" : `The last ${publishable.toLocaleString("en")}`} could be published unread.`,
    copies && `${counted(copies, "duplicate file")} left out.`,
  ].filter(Boolean).join(" ");

  const [title, lead] = view !== "waiting" ? [`No photo is ${view}`, ""]
    : !isDone ? ["Captioning…", "A photo appears as soon as the model has loaded and captioned it."]
    : ["Nothing is left to review", `The next showtell run in this home trains on ${counted(counts.reviewed, "caption")} from here.${counts.skipped ? ` You skipped ${counted(counts.skipped, "photo")}.` : ""}`];
  byId("empty").hidden = Boolean(photo);
  byId("empty").firstChild.textContent = title;
  byId("empty").lastChild.textContent = lead;

  byId("more").hidden = !photo;
  byId("previous").disabled = start === 0;
  byId("next").disabled = start >= counts[view] - 1;
  const shown = new Map([...byId("upcoming").children].map((image) => [image.id, image]));
  byId("upcoming").replaceChildren(...state.photos.slice(1).map(({ file_hash, name }) =>
    shown.get(file_hash) ?? Object.assign(new Image(), { id: file_hash, alt: name, fetchPriority: "low", src: `/photos/${file_hash}` })));

  byId("problems").hidden = !problems.count;
  const cut = problems.count > problems.first.length ? `, of which these are the first ${problems.first.length}` : "";
  byId("problems").firstChild.textContent = `${counted(problems.count, "item")} cannot be read${cut}`;
  byId("problems").lastChild.replaceChildren(...problems.first.map((textContent) => Object.assign(document.createElement("li"), { textContent })));
}

function complain(sentence, again = null) {
  retry = again;
  byId("problem").hidden = !sentence;
  byId("problem").firstChild.textContent = sentence;
  byId("retry").hidden = !again;
}

const fetchState = (wanted, start, first) => ask(`/state?${new URLSearchParams({ view: wanted, start, ...(first && { first }) })}`);

// Move to a place in a list, or to the photo `first`.
async function load(start, first = null, wanted = view) {
  loads += 1;
  const answer = await fetchState(wanted, start, first);
  if (answer.error) return complain(answer.error, () => load(start, first, wanted));
  [state, view] = [answer, wanted];
  drawPhoto(state.photos[0]);
  drawState();
  scrollTo(0, 0);
  search();
}

// While captioning goes on, the counts and the order change. The photo on the page does not.
async function look() {
  if (state && !isBusy && !document.hidden && (state.captioned < state.files || !photo)) {
    const before = loads, answer = await fetchState(view, state.start, photo?.file_hash);
    if (!answer.error && before === loads && !isBusy) {
      state = answer;
      // The very first caption is of any photo. A moment later there are many to choose from.
      if (!photo && state.photos.length && (state.captioned === state.files || ++looksWaited > 2)) drawPhoto(state.photos[0]);
      drawState();
      search();
    }
  }
  setTimeout(look, MILLISECONDS_BETWEEN_LOOKS);
}

// One request at a time, for this photo and then the next, so that a verdict never queues behind them.
async function search() {
  const wanted = [photo, state.photos[1]].find((each) => each && !each.alternatives && !alternatives.has(each.file_hash));
  if (isSearching || !wanted) return;
  isSearching = true;
  const answer = await ask(`/photos/${wanted.file_hash}/alternatives`);
  alternatives.set(wanted.file_hash, answer.alternatives ?? `No alternatives. ${answer.error}`);
  isSearching = false;
  if (photo?.file_hash === wanted.file_hash) drawChoices();
  search();
}

// A line that is sent again keeps its id, so it is stored once even if only the answer was lost.
async function post(line) {
  const text = JSON.stringify(line);
  if (attempt?.text !== text) attempt = { text, id: crypto.randomUUID() };
  const body = JSON.stringify({ ...line, id: attempt.id });
  const answer = await ask("/verdicts", { method: "POST", headers: { "Content-Type": "application/json" }, body });
  if (!answer.error) attempt = null;
  return answer;
}

function remember(lines) {
  given = lines.slice(-UNDO_DEPTH);
  sessionStorage.verdicts = JSON.stringify(given);
}

async function judge(isSkip) {
  if (!photo) return;
  if (isSkip && photo.verdict) return move(1);
  const { file_hash, name } = photo, { model_caption, confidence, model_id } = choices()[chosen];
  const verdict = isSkip ? "skip" : isEdited() ? "edit" : "accept", caption = isSkip ? null : typed();
  const answer = await post({ file_hash, name, verdict, caption, model_caption, confidence, model_id, seen: photo.verdict?.id });
  if (answer.status === 409) {
    await load(state.start, file_hash);
    if (verdict === "edit") {
      box.value = caption;
      edit();
    }
    const way = verdict === "edit" ? "Save again to replace it with yours, or drop your edit." : "Accept it, or choose another caption to replace it.";
    return complain(`Not saved: this photo was corrected elsewhere, to “${photo?.verdict?.caption}”. ${way}`);
  }
  if (answer.error) return complain(`Not saved. ${answer.error}`, answer.status === 400 ? null : () => judge(isSkip));
  remember([...given, { id: answer.id, file_hash, name }]);
  byId("status").textContent = isSkip ? `Skipped ${name}` : `Saved for ${name}: ${caption}`;
  // A photo that stays in its list has gone to the front of it.
  await load(state.start + Number(view === (isSkip ? "skipped" : "reviewed")));
}

async function takeBack(line) {
  if (!line) return;
  const { id, file_hash, name } = line, answer = await post({ file_hash, name, verdict: "undo", undoes: id });
  if (answer.error) return complain(`Not undone. ${answer.error}`, () => takeBack(line));
  remember(given.filter((each) => each.id !== id));
  byId("status").textContent = `Took back the verdict on ${name}`;
  await load(state.start, file_hash);
}

const move = (steps) => load(Math.max(0, state.start + steps));

function edit() {
  box.focus();
  box.setSelectionRange(box.value.length, box.value.length);
  drawActions();
}

// A key that is pressed while the page is moving on would judge a photo that nobody has seen.
async function exclusively(action) {
  if (isBusy) return;
  main.setAttribute("aria-busy", box.readOnly = isBusy = true);
  complain("");
  try {
    await action();
  } finally {
    main.setAttribute("aria-busy", box.readOnly = isBusy = false);
  }
}

const leaving = (action) => () => (!isEdited() || confirm("Drop your edit of this caption?")) && exclusively(action);
const ACTIONS = {
  accept: () => exclusively(() => judge(false)),
  edit,
  skip: leaving(() => judge(true)),
  undo: leaving(() => takeBack(given.at(-1))),
  withdraw: leaving(() => takeBack(photo?.verdict)),
  previous: leaving(() => move(-1)),
  next: leaving(() => move(1)),
  retry: () => {
    for (const [key, found] of alternatives) if (!Array.isArray(found)) alternatives.delete(key);
    if (retry) exclusively(retry);
  },
};
const KEYS = {
  enter: ACTIONS.accept, e: edit, s: ACTIONS.skip, u: ACTIONS.undo, w: ACTIONS.withdraw, r: ACTIONS.retry,
  arrowleft: ACTIONS.previous, arrowright: ACTIONS.next,
  l: leaving(() => load(0, null, VIEWS[(VIEWS.indexOf(view) + 1) % VIEWS.length])),
  escape: () => { box.blur(); choose(chosen); },
  ...Object.fromEntries([1, 2, 3, 4, 5].map((key) => [key, () => choose(key - 1)])),
};

for (const [id, action] of Object.entries(ACTIONS)) byId(id).onclick = action;
for (const button of document.querySelectorAll("nav button")) button.onclick = leaving(() => load(0, null, button.dataset.view));
box.oninput = drawActions;
// After a click, Enter must accept, and not press that button again.
document.onclick = ({ target, detail }) => { if (detail) target.closest("button, summary")?.blur(); };
document.onkeydown = (event) => {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || !Object.hasOwn(KEYS, key)) return;
  if (event.target === box ? key !== "enter" && key !== "escape" : key === "enter" && event.target.matches("button, summary")) return;
  event.preventDefault();
  if (!isBusy && (!event.repeat || key.startsWith("arrow"))) KEYS[key]();
};
window.onbeforeunload = (event) => { if (isEdited()) event.preventDefault(); };

drawActions();
exclusively(() => load(0)).then(look);
