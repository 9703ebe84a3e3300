"use strict";

const MEASURES = ["sync", "quality", "overall"];
const GRADES = [1, 2, 3, 4, 5];
const ENOUGH_PLAYED = 0.9;

const find = (selector, within = document) => within.querySelector(selector);
const { header, pairs } = JSON.parse(find("#study").textContent);
const slot = `lipsync-study-${header.study}`;

function newViewer() {
  const bytes = crypto.getRandomValues(new Uint8Array(8));
  const viewer = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
  return { viewer, revision: 0, step: 0, ranks: {}, played: {}, ratings: {}, preferred: {} };
}

function load() {
  try {
    return JSON.parse(localStorage.getItem(slot)) ?? newViewer();
  } catch {
    return newViewer();
  }
}

function save() {
  try {
    localStorage.setItem(slot, JSON.stringify(state));
  } catch {
    find("#forgetful").hidden = false;
  }
}

let state = load();

// Each name draws its rank once, so a viewer's order lasts even if the page gains a pair.
function shuffled(named) {
  const names = Object.keys(named);
  for (const name of names) state.ranks[name] ??= Math.random();
  return names.sort((a, b) => state.ranks[a] - state.ranks[b]);
}

// Step 0 is the welcome, and the one after the last pair is the end.
const lastStep = Object.keys(pairs).length + 1;
const currentPair = () => shuffled(pairs)[state.step - 1];
const isRated = (clip) => MEASURES.every((measure) => state.ratings[clip]?.[measure]);
const isFinished = (pair) => pair in state.preferred && Object.keys(pairs[pair]).every(isRated);
const finishedPairs = () => Object.keys(pairs).filter(isFinished);

function offer(fieldset, group, choices, chosen, choose) {
  const labels = choices.map(([value, text]) => {
    const input = document.createElement("input");
    Object.assign(input, { type: "radio", name: group, checked: value === chosen });
    input.onchange = () => {
      choose(value);
      state.revision += 1;
      save();
      showProgress();
    };
    const label = document.createElement("label");
    label.append(input, text);
    return label;
  });
  find("div", fieldset).replaceChildren(...labels);
}

// Skipping to the end does not count.
function sharePlayed({ played, duration }) {
  let seconds = 0;
  for (let range = 0; range < played.length; range++) seconds += played.end(range) - played.start(range);
  return seconds / duration;
}

function clipCard(clip, path, title) {
  const card = find("#clip").content.firstElementChild.cloneNode(true);
  const [video, button] = [find("video", card), find("button", card)];
  card.id = clip;
  card.ariaLabel = video.ariaLabel = find("h2 span", card).textContent = title;
  video.src = path;
  video.onerror = () => (find("[role=alert]", card).hidden = false);
  // A start is called off when the viewer pauses or moves on first, and `onerror` reports real faults.
  button.onclick = video.onclick = () => (video.paused ? video.play().catch(() => {}) : video.pause());
  video.onpause = () => (button.textContent = "Play");
  video.onplay = () => {
    button.textContent = "Pause";
    for (const other of document.querySelectorAll("video")) if (other !== video) other.pause();
  };
  video.ontimeupdate = () => {
    find("progress", card).value = video.currentTime / video.duration || 0;
    if (!state.played[clip] && sharePlayed(video) >= ENOUGH_PLAYED) {
      state.played[clip] = true;
      save();
      showProgress();
    }
  };
  const grades = GRADES.map((grade) => [grade, grade]);
  for (const measure of MEASURES) {
    const rate = (grade) => ((state.ratings[clip] ??= {})[measure] = grade);
    offer(find(`[name=${measure}]`, card), clip + measure, grades, state.ratings[clip]?.[measure], rate);
  }
  return card;
}

function showPair(pair) {
  const clips = shuffled(pairs[pair]).map((clip, place) => [clip, `Clip ${(place + 10).toString(36).toUpperCase()}`]);
  find("#pair h1").textContent = `Set ${state.step} of ${lastStep - 1}`;
  find("#clips").append(...clips.map(([clip, title]) => clipCard(clip, pairs[pair][clip], title)));
  offer(find("#preference"), pair, clips, state.preferred[pair], (clip) => (state.preferred[pair] = clip));
}

function showProgress() {
  const pair = currentPair();
  const finished = finishedPairs().length;
  let progress = `Sets finished: ${finished} of ${lastStep - 1}.`;
  if (pair) {
    const clips = Object.keys(pairs[pair]);
    const locked = !clips.every((clip) => state.played[clip]);
    for (const fieldset of document.querySelectorAll("fieldset")) fieldset.disabled = locked;
    for (const clip of clips) {
      find("h2 small", document.getElementById(clip)).textContent = state.played[clip] ? "played" : "not yet played";
    }
    find("#hint").textContent = locked ? "First play every clip to its end." : "Rate from 1 (bad) to 5 (excellent).";
    progress += isFinished(pair) ? " This one is finished." : " This one counts once every question is answered.";
  }
  const unfinished = shuffled(pairs).findIndex((each) => !isFinished(each));
  Object.assign(find("#unfinished"), { hidden: unfinished < 0, href: `#${unfinished + 1}` });
  find("#progress").textContent = progress;
  find("#export").disabled = !finished;
  find("#restart").hidden = !state.revision;
}

function show() {
  // A browser may keep a removed video's sound going, and its decoder, of which a phone has few.
  for (const video of document.querySelectorAll("video")) {
    video.ontimeupdate = null;
    video.removeAttribute("src");
    video.load();
  }
  find("#clips").replaceChildren();
  const pair = currentPair();
  if (pair) showPair(pair);
  const current = find(pair ? "#pair" : state.step ? "#end" : "#welcome");
  for (const section of document.querySelectorAll("section")) section.hidden = section !== current;
  find("#back").hidden = !state.step;
  find("#next").hidden = state.step === lastStep;
  find("#next").textContent = state.step ? "Next" : "Start";
  showProgress();
  history.replaceState(null, "", `#${state.step}`);
  find("h1", current).focus();
}

// The step is in the address, so that the browser's own back button works too.
function followAddress() {
  if (/^#\d+$/.test(location.hash)) state.step = Math.min(Number(location.hash.slice(1)), lastStep);
  show();
  save();
}

function exportRatings() {
  const answers = finishedPairs().map((pair) => {
    const clips = Object.keys(pairs[pair]).map((clip) => [clip, state.ratings[clip]]);
    return [pair, { clips: Object.fromEntries(clips), preferred: state.preferred[pair] }];
  });
  const { viewer, revision } = state;
  const text = JSON.stringify({ ...header, viewer, revision, pairs: Object.fromEntries(answers) }, null, 1);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  link.download = `ratings-${viewer}.json`;
  link.click();
}

find("#back").onclick = () => (location.hash = state.step - 1);
find("#next").onclick = () => (location.hash = state.step + 1);
find("#export").onclick = exportRatings;
find("#restart").onclick = () => {
  if (!confirm("This erases the ratings in this browser. Have you exported them?")) return;
  state = newViewer();
  show();
  save();
};
onhashchange = followAddress;
// Otherwise a second tab would write its older answers over the first one's.
onstorage = ({ key }) => {
  if (key !== slot) return;
  state = load();
  show();
};
// The address is not followed here: a link copied from another viewer must not skip the welcome.
show();
save();
