// Says what the model answers, and what the reader's changes did to that.
import { count, make, percent } from "./dom.js";
import { softmax } from "./transformer.js";

const WORTH_SAYING = 0.005; // the least probability of a second or third answer

/** The tokens, the likeliest first. */
export const ranking = (logits) => [...logits.keys()].sort((a, b) => logits[b] - logits[a]);

export const tokenName = ({ names }, token) => names.name(token) ?? `name ${token}, which is in no fact`;

function lead(logits) {
  const [first, second] = ranking(logits);
  return (logits[first] - logits[second]).toFixed(1);
}

function remarks(result) {
  const { facts, question, codes, logits, untouchedLogits, reference } = result;
  const matches = facts.filter(({ entity, relation }) => entity === question.entity && relation === question.relation).length;
  const off = codes.flat().filter(({ on }) => !on).length;
  return [
    `${off ? `With ${count(off, "latent")} off, it` : "It"} leads by ${lead(logits)} logits.`,
    untouchedLogits && `Left alone, the model says ${tokenName(result, ranking(untouchedLogits)[0])}, by ${lead(untouchedLogits)}.`,
    matches === 0 && "No fact has that address, so the model falls back on the nearest.",
    matches > 1 && "Several facts have that address, which never happened in training.",
    facts.length > reference.model.task.max_facts && `It was trained on at most ${reference.model.task.max_facts} facts.`,
  ].filter(Boolean);
}

export const answerChanged = ({ logits, untouchedLogits }) => ranking(logits)[0] !== ranking(untouchedLogits ?? logits)[0];

export function answerInWords(result) {
  const chances = softmax(result.logits);
  const likely = ranking(result.logits).slice(0, 3).filter((token) => chances[token] >= WORTH_SAYING);
  const answers = likely.flatMap((token, rank) => [rank ? ", or " : "", make("strong", {}, tokenName(result, token)), ` (${percent(chances[token])})`]);
  return [make("div", {}, `${result.state.question.join(" ")} … `, ...answers), make("small", {}, remarks(result).join(" "))];
}
