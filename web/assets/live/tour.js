// A tour of five states. What each step says of the outcome is read off the run.
import { answerChanged, ranking, tokenName } from "./answer.js";
import { count, percent } from "./dom.js";
import { role } from "./meaning.js";
import { run } from "./run.js";
import { EXAMPLE, addressOf, switchName } from "./state.js";
import { RELATIONS } from "./words.js";

const OTHER_RELATION = "moved to";

const strength = (code) => code.reduce((sum, { value }) => sum + value, 0);

/** How much of the latents outlasted a change of one fact's relation, or nothing if the change was another. */
export function whatStayed(before, after) {
  if (!before || before.facts.length !== after.facts.length) return "";
  const changed = [...after.facts.keys()].filter((fact) => JSON.stringify(before.holds[fact]) !== JSON.stringify(after.holds[fact]));
  if (changed.length !== 1) return "";
  const [fact] = changed;
  const [was, now] = [before.holds[fact], after.holds[fact]];
  if (was.entity !== now.entity || was.payload !== now.payload) return "";

  function kept(part, word) {
    const belongs = ({ latent }) => {
      const found = role(before, fact, latent);
      return found.own && found.part === part;
    };
    const fired = before.codes[fact].filter(belongs);
    if (!fired.length) return `It had no latent for “${word}”.`;
    const stayed = after.codes[fact].filter(({ latent }) => fired.some((entry) => entry.latent === latent));
    return `Its latents for “${word}” are at ${percent(strength(stayed) / strength(fired))} of their former strength.`;
  }
  return `Only the relation of fact ${fact + 1} changed. ${kept("entity", tokenName(after, was.entity))} ${kept("relation", RELATIONS[was.relation])}`;
}

function outcome(result) {
  const answer = tokenName(result, ranking(result.logits)[0]);
  return answerChanged(result) ? `the answer becomes ${answer}` : `the answer is still ${answer}`;
}

/** The steps of the tour: each has a title, the state that it sets, and what it says of the result. */
export function tourOf(reference) {
  const example = run(reference, EXAMPLE);
  const [[who, , where], ...otherFacts] = EXAMPLE.facts;
  const strongest = example.codes[0][0].latent;
  const { clean, bestPairF1, strongestOff } = reference.notes;
  return [
    {
      title: "See the latents",
      state: EXAMPLE,
      says: () => `Under each fact are the latents that fire on its address. Look for one that stands for a name and a relation together: with this SAE, ${clean.pairs} of the ${count(Object.keys(bestPairF1).length, "pair")} have a good one (F1 above ${clean.above}).`,
    },
    {
      title: "Change a relation",
      state: { ...EXAMPLE, facts: [[who, OTHER_RELATION, where], ...otherFacts], question: [who, OTHER_RELATION] },
      says: (result) => `${whatStayed(example, result)} Try the other relations in its menu.`,
    },
    {
      title: "Splice the SAE in",
      state: { ...EXAMPLE, splice: true },
      says: (result) => `Each fact's address is now thrown away, and rebuilt from the latents under it. The model reads those instead, and ${outcome(result)}.`,
    },
    {
      title: "Switch a latent off",
      state: { ...EXAMPLE, splice: true, off: [switchName(0, strongest)] },
      says: (result) => `Without the strongest latent of fact 1, which fires for “${role(result, 0, strongest).words}”, ${outcome(result)}. We picked this example: in ${count(strongestOff.prompts, "test prompt")}, the same cut makes ${percent(strongestOff.wrong)} of the answers wrong. Try unticking others.`,
    },
    {
      title: "Swap two addresses",
      state: { ...EXAMPLE, move: "swap" },
      says: (result) => `No word has changed, and the SAE only watches. Facts 1 and 2 have traded addresses, as their latents show, and ${outcome(result)}.`,
    },
  ];
}

/** The step that a state is at, if any. */
export const stepAt = (tour, state) => tour.find((step) => addressOf({ ...state, ...step.state }).href === addressOf(state).href);
