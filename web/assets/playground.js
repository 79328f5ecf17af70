// The live model: edit the facts and the question, see each head's attention, and move an address.
import { forward, readModel, softmax } from "./transformer.js";

const FACTS = [["Alice", "lives in", "Paris"], ["Bob", "lives in", "Rome"], ["Alice", "works in", "Oslo"], ["Carol", "was born in", "Lima"]];
const FEWEST = 2, MOST = 12;

/** An element. Strings among its children become text, never markup. */
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Gives each word a token. Words in use keep theirs, and letter case and stray spaces don't count. */
class Vocabulary {
  constructor(first, size, kind) {
    Object.assign(this, { first, size, kind, words: [] });
  }
  static key = (word) => word.normalize().trim().replace(/\s+/g, " ").toLowerCase();
  use(words) {
    const wanted = new Map(words.map((word) => [Vocabulary.key(word), word.trim()]));
    if (wanted.size > this.size) throw new RangeError(`The model has only ${this.size} different ${this.kind}.`);
    this.words = this.words.map((word) => (wanted.has(word) ? word : undefined));
    for (const key of wanted.keys()) {
      if (!this.words.includes(key)) this.words[[...this.words, undefined].indexOf(undefined)] = key;
    }
    this.shown = wanted;
  }
  token = (word) => this.first + this.words.indexOf(Vocabulary.key(word));
  word = (token) => this.shown.get(this.words[token - this.first]) ?? `unused name ${token}`;
}

function start(root, model, addressHead) {
  const { entities, relations } = model.task;
  const names = new Vocabulary(0, entities, "names"), verbs = new Vocabulary(entities, relations, "relations");
  const field = (label, value) => make("input", { type: "text", value, ariaLabel: label, maxLength: 24, spellcheck: false });
  const list = make("div", { className: "facts" });
  const asked = [field("Question: who", "Alice"), field("Question: relation", "lives in")];
  const mode = make("select", { ariaLabel: "What to do with an address" }, new Option("leave addresses alone", "none"), new Option("copy the address", "copy"), new Option("swap the addresses", "swap"));
  const [from, onto] = ["From fact", "Onto fact"].map((label) => make("select", { ariaLabel: label }));
  const more = make("button", { type: "button" }, "Add a fact"), fewer = make("button", { type: "button" }, "Remove the last");
  const answer = make("div", { className: "answer", role: "status" }), heads = make("div", { className: "heads" });

  const fields = () => [...asked, ...list.querySelectorAll("input")], menus = [mode, from, onto];

  function resize(count) {
    while (list.children.length > count) list.lastChild.remove();
    while (list.children.length < count) {
      const n = list.children.length + 1;
      const words = FACTS[n - 1] ?? [`Person ${n}`, FACTS[n % 4][1], `Place ${n}`];
      list.append(make("div", { className: "row-of-words" }, make("span", {}, `${n}`), ...["who", "relation", "where"].map((part, i) => field(`Fact ${n}: ${part}`, words[i]))));
    }
    for (const [menu, first] of [[from, 0], [onto, 2]]) {
      const chosen = Math.min(menu.length ? menu.selectedIndex : first, count - 1);
      menu.replaceChildren(...Array.from({ length: count }, (_, i) => new Option(`fact ${i + 1}`)));
      menu.selectedIndex = chosen;
    }
    more.disabled = count >= MOST;
    fewer.disabled = count <= FEWEST;
  }

  function chip(word, weight) {
    const percent = `${Math.round(100 * weight)}%`;
    return make("span", { className: "chip", style: `--weight: ${weight}`, title: word }, make("span", {}, word), make("small", {}, percent));
  }

  function update() {
    choices.set("word", fields().map((input) => input.value));
    choices.set("move", menus.map((menu) => menu.value));
    const facts = [...list.children].map((row) => [...row.querySelectorAll("input")].map((input) => input.value));
    const [who, how] = asked.map((input) => input.value);
    from.disabled = onto.disabled = mode.value === "none";
    try {
      if ([...facts.flat(), who, how].some((word) => !word.trim())) throw new RangeError("Fill in every box.");
      names.use([who, ...facts.flatMap(([a, , b]) => [a, b])]);
      verbs.use([how, ...facts.map(([, verb]) => verb)]);
    } catch (error) {
      answer.replaceChildren(error.message);
      heads.replaceChildren();
      return;
    }
    const sep = entities + relations;
    const tokens = [...facts.flatMap(([a, verb, b]) => [names.token(a), verbs.token(verb), names.token(b), sep]), verbs.token(how), names.token(who), sep + 1];
    const words = [...facts.flatMap((fact) => [...fact, "[SEP]"]), how, who, "[?]"];
    const [a, b] = [from, onto].map((menu) => 4 * menu.selectedIndex + 3);
    const { logits, attention } = forward(model, tokens, (site, z) =>
      site !== `0.${addressHead}.z` || mode.value === "none" ? z : z.with(b, z[a]).with(a, z[mode.value === "swap" ? b : a]));

    const ranked = softmax(logits).map((p, token) => [p, token]).sort(([p], [q]) => q - p).filter(([p], rank) => rank === 0 || (rank < 3 && p >= 0.005));
    const matches = facts.filter(([a, verb]) => names.token(a) === names.token(who) && verbs.token(verb) === verbs.token(how)).length;
    const remarks = [
      matches === 0 && "No fact has that address, so the model falls back on the nearest.",
      matches > 1 && "Several facts have that address, which never happened in training.",
      facts.length > model.task.max_facts && `It was trained on at most ${model.task.max_facts} facts.`,
    ];
    answer.replaceChildren("The model answers ", ...ranked.flatMap(([p, token], rank) => [rank ? ", or " : "", make("strong", {}, names.word(token)), ` (${Math.round(100 * p)}%)`]), ". ", remarks.filter(Boolean).join(" "));

    const end = tokens.length - 1;
    const line = (pattern, source, places) => make("div", { className: "chips" }, ...places.map((place) => chip(words[place], pattern[source][place])));
    const panel = (site, title, note) => make("section", { ariaLabel: title }, make("h3", {}, title), make("p", {}, note),
      ...facts.map((_, i) => line(attention[site], site[0] === "0" ? 4 * i + 3 : end, [4 * i, 4 * i + 1, 4 * i + 2, 4 * i + 3])),
      line(attention[site], end, [end - 2, end - 1, end]));
    heads.replaceChildren(
      panel(`0.${addressHead}`, "Layer 0, address head", "Each row, as seen from its last token."),
      panel(`0.${1 - addressHead}`, "Layer 0, payload head", "Each row, as seen from its last token."),
      ...[0, 1].map((head) => panel(`1.${head}`, `Layer 1, head ${head}`, "The whole prompt, as seen from [?].")));
  }

  root.replaceChildren(
    list,
    make("div", { className: "controls" }, more, fewer),
    make("div", { className: "row-of-words" }, make("span", {}, "?"), ...asked, make("span", {}, "… where?")),
    make("div", { className: "controls" }, mode, from, "→", onto),
    answer,
    heads);
  root.oninput = update;
  more.onclick = () => (resize(list.children.length + 1), update());
  fewer.onclick = () => (resize(list.children.length - 1), update());

  const [words, moves] = [choices.get("word"), choices.get("move")];
  resize(words.length ? Math.min(Math.max(Math.ceil((words.length - asked.length) / 3), FEWEST), MOST) : FACTS.length);
  fields().forEach((input, i) => (input.value = words[i] ?? input.value));
  menus.forEach((menu, i) => [...menu.options].some((option) => option.value === moves[i]) && (menu.value = moves[i]));
  update();
  if (!words.length) list.querySelector("input").focus();
}

/** Start the model of the track that `chosen()` gives, with the words in the page's address. */
export async function open(root, chosen) {
  const track = chosen();
  const answer = await fetch(new URL(`${track.name}.safetensors`, import.meta.url));
  if (!answer.ok) throw new Error("its weights could not be fetched");
  const model = readModel(await answer.arrayBuffer());
  if (track !== chosen()) return; // the reader chose another meanwhile
  start(root, model, track.head);
  root.dataset.track = track.name;
}
