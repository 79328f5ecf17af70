// Draws the latents: as switches under each fact's words, and as a table of what they detect.
import { count, make } from "./dom.js";
import { meaning, pairLabel, role } from "./meaning.js";
import { switchName } from "./state.js";

export const PARTS = ["entity", "relation", "payload", "pair"];
const MOST_LISTED = 10; // of the labels of one latent

function latentSwitch(fact, { latent, value, on, words, others, f1, own }, strongest) {
  const label = others ? `${words} +${others}` : words;
  const score = f1 === undefined ? "" : `F1 ${f1.toFixed(2)}`;
  const ariaLabel = `Fact ${fact + 1}: latent ${latent}, ${label}, ${score}, strength ${value.toFixed(1)}`;
  return make("label", { className: own ? "latent" : "latent stray", title: ariaLabel, style: `--strength: ${value / strongest}` },
    make("input", { type: "checkbox", name: switchName(fact, latent), checked: on, ariaLabel }),
    make("span", {}, label),
    make("small", {}, make("span", {}, `#${latent}`), make("span", {}, score)));
}

/** Says so where no latent for a fact's own pair fires, with the best score that any latent has for that pair. */
function missingPair({ reference, holds }, fact) {
  const best = reference.notes.bestPairF1[pairLabel(holds[fact])] ?? 0;
  return make("div", { className: "missing" }, "no latent for this pair ", make("small", {}, `best F1 ${best.toFixed(2)}`));
}

/** The switches of one fact, by the part that they go under. Their order doesn't depend on strength, so they stay put. */
export function switches(result, fact) {
  const strongest = Math.max(...result.codes.flat().map(({ value }) => value));
  const fired = result.codes[fact].map((entry) => ({ ...entry, ...role(result, fact, entry.latent) }));
  fired.sort((a, b) => b.own - a.own || b.f1 - a.f1 || a.latent - b.latent);
  const drawn = Object.fromEntries(PARTS.map((part) => [part, []]));
  if (!fired.some(({ part, own }) => part === "pair" && own)) drawn.pair.push(missingPair(result, fact));
  for (const entry of fired) drawn[entry.part].push(latentSwitch(fact, entry, strongest));
  return drawn;
}

/** Every latent that fires in the prompt, with all that it fires for. */
export function latentTable(result) {
  const { prompts, clean, bestPairF1 } = result.reference.notes;
  const fired = [...new Set(result.codes.flat().map(({ latent }) => latent))].map((latent) => ({ latent, ...meaning(result, latent) }));
  fired.sort((a, b) => PARTS.indexOf(a.kind) - PARTS.indexOf(b.kind) || a.latent - b.latent);
  const row = (tag, ...cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));
  const rows = fired.map(({ latent, detects, pairF1 }) => {
    if (!detects.length) return row("td", `#${latent}`, "none of the test prompts", "", "");
    const listed = detects.slice(0, MOST_LISTED).map(({ words }) => words).join(", ");
    const more = detects.length > MOST_LISTED ? ` and ${detects.length - MOST_LISTED} more` : "";
    return row("td", `#${latent}`, listed + more, detects[0].f1.toFixed(2), pairF1.toFixed(2));
  });
  const head = row("th", "latent", "fires for", "F1 for the first of those", "best F1 for any pair");
  return [
    make("p", {}, `Measured on ${count(prompts, "test prompt")}. Each latent is filed under the name, relation or pair for which its F1 is highest, `,
      "and we list the others of that kind for which it fires at least half the time. A name that your facts don't use goes by its number. ",
      `Of the ${count(Object.keys(bestPairF1).length, "pair")}, ${clean.pairs} have a latent with an F1 above ${clean.above}.`),
    make("div", { className: "scroll" }, make("table", { className: "table" }, make("thead", {}, head), make("tbody", {}, ...rows))),
  ];
}
