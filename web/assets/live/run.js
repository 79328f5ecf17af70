// Puts the reader's prompt through the transformer, and each fact's address through the SAE on the way.
import { decode, encode } from "./sae.js";
import { switchName } from "./state.js";
import { forward } from "./transformer.js";
import { Names, RELATIONS } from "./words.js";

/** A fact is four tokens, and its address is written at the last. */
export const sepPosition = (fact) => 4 * fact + 3;

/** Whose address each fact holds, after a move. */
function sourcesOf({ facts, move, from, onto }) {
  const sources = facts.map((_, fact) => fact);
  if (move !== "none") sources[onto] = from;
  if (move === "swap") sources[from] = onto;
  return sources;
}

/** The logits, the attention and each fact's code. An address is first moved, then encoded, then spliced. */
export function intervene({ model, sae, notes }, tokens, { sources, splice, off }) {
  let codes;
  const result = forward(model, tokens, (site, vectors) => {
    if (site !== `0.${notes.head}.z`) return vectors;
    const addresses = sources.map((source) => vectors[sepPosition(source)]);
    codes = addresses.map((address, fact) =>
      encode(sae, address).map((entry) => ({ ...entry, on: !off.includes(switchName(fact, entry.latent)) })));
    const changed = [...vectors];
    addresses.forEach((address, fact) => {
      changed[sepPosition(fact)] = splice ? decode(sae, codes[fact].filter(({ on }) => on)) : address;
    });
    return changed;
  });
  return { ...result, codes };
}

/** All that there is to show of a state, or null while one of its names is blank. */
export function run(reference, state) {
  const written = [...state.facts.flatMap(([who, , where]) => [who, where]), state.question[0]];
  if (written.some((name) => !name.trim())) return null;

  const { entities, relations } = reference.model.task;
  const names = new Names(written, entities);
  const numbered = (who, how) => ({ entity: names.token(who), relation: RELATIONS.indexOf(how) });
  const facts = state.facts.map(([who, how, where]) => ({ ...numbered(who, how), payload: names.token(where) }));
  const question = numbered(...state.question);
  const sep = entities + relations;
  const tokens = [
    ...facts.flatMap(({ entity, relation, payload }) => [entity, entities + relation, payload, sep]),
    entities + question.relation, question.entity, sep + 1,
  ];

  const sources = sourcesOf(state);
  const result = intervene(reference, tokens, { ...state, sources });
  const touched = state.splice || state.move !== "none";
  return {
    ...result,
    reference,
    state,
    names,
    facts,
    question,
    holds: sources.map((source) => facts[source]), // the fact that each address was written for
    untouchedLogits: touched ? forward(reference.model, tokens).logits : null,
  };
}
