// Gives words their tokens. These depend on the prompt alone, so a link shows everyone the same latents.

/** The model's relations, in the order of their tokens. */
export const RELATIONS = ["was born in", "lives in", "studied in", "flew to", "retired to", "grew up in", "paints in", "sings in", "moved to", "works in"];

/** The example's names. Alice and Bob were picked so that one latent decides the answer. */
const RESERVED = new Map([["paris", 0], ["oslo", 1], ["rome", 2], ["lima", 3], ["alice", 21], ["bob", 38]]);

/** Letter case and stray spaces don't count. */
const plain = (name) => name.normalize().trim().replace(/\s+/g, " ").toLowerCase();

/** The names of one prompt. Any that isn't reserved takes the first free token from a hash of its letters. */
export class Names {
  #tokens = new Map(RESERVED);
  #names = new Map();

  constructor(names, size) {
    for (const name of names) {
      if (!this.#tokens.has(plain(name))) {
        const taken = new Set(this.#tokens.values());
        let token = [...plain(name)].reduce((hash, letter) => (31 * hash + letter.codePointAt(0)) % size, 0);
        while (taken.has(token)) token = (token + 1) % size;
        this.#tokens.set(plain(name), token);
      }
      if (!this.#names.has(this.token(name))) this.#names.set(this.token(name), name.trim());
    }
  }

  token(name) {
    return this.#tokens.get(plain(name));
  }

  /** What the prompt calls a token, if it uses it. */
  name(token) {
    return this.#names.get(token);
  }
}
