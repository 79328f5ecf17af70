// Fetches the files that web/live.py stages.

async function fetched(name) {
  const response = await fetch(new URL(name, import.meta.url));
  if (!response.ok) throw new Error(`${name} could not be fetched`);
  return response;
}

/** A safetensors file of 32-bit floats: the length of a JSON header, that header, and the numbers. */
async function fetchTensors(name) {
  const buffer = await (await fetched(name)).arrayBuffer();
  const size = Number(new DataView(buffer).getBigUint64(0, true));
  const { __metadata__: metadata, ...tensors } = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 8, size)));
  const weights = {};
  for (const [name, { data_offsets: [start, end] }] of Object.entries(tensors)) {
    weights[name] = new Float32Array(buffer.slice(8 + size + start, 8 + size + end));
  }
  return { weights, metadata };
}

/** The reference run's transformer, its SAE, and what was measured of them. */
export async function fetchReference() {
  const [model, sae, notes] = await Promise.all([
    fetchTensors("model.safetensors"),
    fetchTensors("sae.safetensors"),
    fetched("notes.json").then((response) => response.json()),
  ]);
  return { model: { weights: model.weights, ...JSON.parse(model.metadata.relcomp) }, sae: sae.weights, notes };
}
