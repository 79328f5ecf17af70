// Says in the reader's words what a latent detects, from what web/live.py measured.
import { RELATIONS } from "./words.js";

const KINDS = { E1: "entity", R: "relation", E2: "payload", joint: "pair" };

export const pairLabel = ({ entity, relation }) => entity * RELATIONS.length + relation;

function labelInWords(kind, label, names) {
  if (kind === "relation") return RELATIONS[label];
  if (kind !== "pair") return names.name(label) ?? `name ${label}`;
  const entity = Math.floor(label / RELATIONS.length);
  return `${labelInWords("entity", entity, names)} ${RELATIONS[label % RELATIONS.length]}`;
}

/** A latent's kind, and all that it fires for, the best first. One that fired on no test prompt has nothing. */
export function meaning({ reference, names }, latent) {
  const measured = reference.notes.latents[latent];
  if (!measured) return { kind: "unknown", detects: [] };
  const kind = KINDS[measured.variable];
  const detects = measured.detects.map(({ label, f1 }) => ({ label, f1, words: labelInWords(kind, label, names) }));
  return { kind, detects, pairF1: measured.pairF1 };
}

/**
 * Why a latent fires in one fact: the part of the fact that it goes under, and the label that it has there.
 * `own` says whether that label is the fact's. A name's latent may also fire, faintly, where the name is the payload.
 */
export function role(result, fact, latent) {
  const { kind, detects } = meaning(result, latent);
  const held = result.holds[fact];
  const labels = { ...held, pair: pairLabel(held) };
  const others = Math.max(detects.length - 1, 0);
  for (const part of kind === "entity" ? ["entity", "payload"] : [kind]) {
    const found = detects.find(({ label }) => label === labels[part]);
    if (found) return { ...found, part, others, own: true };
  }
  return { words: "unknown", ...detects[0], part: kind === "unknown" ? "entity" : kind, others, own: false };
}
