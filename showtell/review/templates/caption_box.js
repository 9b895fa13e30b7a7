// Manage the open photo's caption box, the captions to choose from, and unsaved edits.
const box = byId("caption");
let chosen = 0, photo = null;  // `photo` changes only when the reviewer moves on, even if the queue is reordered
const alternatives = new Map();  // by photo: a list, or why there is none
const edits = kept("edits", {});  // by photo, until they are saved

const tidy = (text) => text.trim().replace(/\s+/g, " ");
const isEdited = () => Boolean(photo) && tidy(box.value) !== tidy(choices()[chosen].caption);
const othersOf = (each) => each.alternatives ?? alternatives.get(each.key);

// Return the captions that the arrow keys cycle through. A saved verdict comes first, so Enter keeps it.
function choices(each = photo) {
  const others = othersOf(each), { verdict } = each;
  const written = [each, ...(Array.isArray(others) ? others : [])].map((row) => ({ ...row, model_caption: row.caption }));
  return verdict ? [verdict, ...written.filter(({ caption }) => caption && caption !== verdict.caption)] : written;
}

function drawChoices() {
  const offered = choices(), choice = offered[chosen], own = edits[photo.key], trust = byId("trust");
  const rows = offered.map(({ caption, id, corrected, confidence }) => [caption, id ? (corrected ? "corrected" : "accepted") : confidence?.toFixed(4) ?? ""]);
  if (own && !own.isShown) rows.push([own.text, "your edit"]);
  byId("choices").replaceChildren(...rows.map(([caption, note], number) => made(
    "button", { hidden: !caption, ariaPressed: number === chosen, onclick: () => choose(number) },
    made("span", { className: "words", dir: "auto" }, caption), made("span", { className: "soft" }, note),
  )));
  if (choice.id) trust.textContent = `This caption was ${choice.corrected ? "written" : "accepted"} by a person.`;
  else if (photo.held_out) trust.textContent = "This photo is held out to evaluate new models. It has no draft, because a draft would bias that evaluation. Write its caption as you would want it published.";
  else if (photo.view === "wrong" && !chosen) trust.textContent = "This caption is marked wrong. Correct it, and the next run learns from it.";
  else showTrust(trust, choice);
  if (photo.spot_check && !photo.view) trust.append(" This is a spot check: it was drawn at random, to test the model's certified precision.");
  if (photo.held_out_in_data && !photo.held_out) trust.append(" This photo is in the eval or test split, so no run trains on it.");
  const others = othersOf(photo) ?? "Looking for alternatives…";
  byId("searching").textContent = Array.isArray(others) ? "" : others;
  drawActions();
}

function noteEdit(isShown) {
  const own = edits[photo.key];
  if (isShown && isEdited()) edits[photo.key] = { text: box.value, isShown };
  else if (own) own.isShown = false;
  keep("edits", edits);
}

// Show one of the choices. An unsaved edit is kept as the last choice.
function choose(number) {
  const own = photo && edits[photo.key];
  if (!photo || number >= choices().length + Boolean(own)) return;
  const isOwn = number === choices().length;
  if (!isOwn) chosen = number;
  box.value = isOwn ? own.text : choices()[number].caption;
  noteEdit(isOwn);
  drawChoices();
  // On a phone the keyboard would cover the photo.
  if ((photo.held_out || !matchMedia("(pointer: coarse)").matches) && !document.activeElement.matches("input, select")) focusBox();
}

// Typing replaces a caption that is untouched, and continues an edit.
function focusBox(isAtEnd = isEdited()) {
  box.focus({ preventScroll: true });
  box.setSelectionRange(isAtEnd ? box.value.length : 0, box.value.length);
}

// Focus the caption box, and return whether there is one. `text` was typed while the next photo loaded.
function startTyping(text) {
  if (!photo) return false;
  if (document.activeElement !== box) focusBox();
  if (text) {
    box.setRangeText(text, box.selectionStart, box.selectionEnd, "end");
    box.oninput();
  }
  return true;
}

// Once the caret is in the text, the arrows move it.
function chooseNext(steps) {
  if (!photo || isEdited() || (document.activeElement === box && box.selectionEnd - box.selectionStart < box.value.length)) return false;
  if (!isBusy) choose(Math.max(0, chosen + steps));
}

function drawPhoto(next) {
  photo = next ?? null;
  byId("work").hidden = !photo;
  if (!photo) return;
  drawImage(photo);
  chosen = 0;
  choose(edits[photo.key]?.isShown ? choices().length : 0);
}

const edit = () => photo && focusBox(true);
box.onbeforeinput = () => !isBusy;  // such as a paste, which would go to the photo that is leaving
box.oninput = () => { noteEdit(true); drawChoices(); };
window.onbeforeunload = (event) => { if (isEdited()) event.preventDefault(); };
