// The copy of the model: `Network.__call__` of analysis/distillation/network.py.
const model = JSON.parse(document.getElementById("model").textContent);
const clip = (value, low, high) => Math.min(Math.max(value, low), high);
const layers = model.layers.map(({ width, weights }) => {
  const bytes = Uint8Array.from(atob(weights), (letter) => letter.charCodeAt(0));
  return { width, weights: new Float32Array(bytes.buffer) };
});

function feature(x, k) {
  const { source, period, centre, width, limit } = model.basis, value = x[source[k]];
  const u = period[k] ? value - period[k] * Math.floor(value / period[k]) : value;
  return clip(Math.asinh((u - centre[k]) / width[k]), -limit[k], limit[k]);
}

// It adds four rows of weights in each pass, which takes half as long as one at a time.
function affine({ width, weights }, h, start = weights.subarray(-width)) {
  const a = new Float64Array(start), rows = [];
  for (let i = 0; i < h.length; i++) if (h[i] !== 0) rows.push(i);
  const place = (n) => (n < rows.length ? rows[n] * width : 0), value = (n) => (n < rows.length ? h[rows[n]] : 0);
  for (let n = 0; n < rows.length; n += 4) {
    const p = place(n), q = place(n + 1), r = place(n + 2), s = place(n + 3);
    const b = value(n), c = value(n + 1), d = value(n + 2), e = value(n + 3);
    for (let j = 0; j < width; j++) a[j] += b * weights[p + j] + c * weights[q + j] + (d * weights[r + j] + e * weights[s + j]);
  }
  return a;
}

// Returns a function that predicts. It skips the features that a row shares with `base`.
function predictorNear(base) {
  const { source } = model.basis, { centre, scale, low, high, is_whole } = model.link;
  const known = Float64Array.from(source, (_, k) => feature(base, k)), first = affine(layers[0], known);
  return (x) => {
    const change = known.map((own, k) => (x[source[k]] === base[source[k]] ? 0 : feature(x, k) - own));
    let a = affine(layers[0], change, first);
    for (const layer of layers.slice(1)) {
      for (let j = 0; j < a.length; j++) a[j] += Math.sqrt(a[j] * a[j] + 1);
      a = affine(layer, a);
    }
    const y = Array.from(a, (value, k) => centre[k] + scale[k] * Math.sinh(value))
      .map((value, k) => clip(is_whole[k] ? Math.ceil(value) : value, low[k], high[k]));
    const total = model.classes ? y.reduce((sum, p) => sum + p) : 1;
    return y.map((value) => value / total);
  };
}
