// The copy of the model: `Network.__call__` of analysis/distillation/network.py.
const model = JSON.parse(document.getElementById("model").textContent);
const clip = (value, low, high) => Math.min(Math.max(value, low), high);
const layers = model.layers.map(({ width, weights }) => {
  const bytes = Uint8Array.from(atob(weights), (letter) => letter.charCodeAt(0));
  return { width, weights: new Float32Array(bytes.buffer) };
});

function features(x) {
  const { source, period, centre, width, limit } = model.basis;
  return source.map((j, k) => {
    const u = period[k] ? x[j] - period[k] * Math.floor(x[j] / period[k]) : x[j];
    return clip(Math.asinh((u - centre[k]) / width[k]), -limit[k], limit[k]);
  });
}

function affine({ width, weights }, h, start = weights.subarray(-width)) {
  const a = Float64Array.from(start);
  for (let i = 0; i < h.length; i++) {
    const value = h[i], row = i * width;
    if (value !== 0) for (let j = 0; j < width; j++) a[j] += value * weights[row + j];
  }
  return a;
}

// Returns a function that predicts. It skips the features that a row shares with `base`.
function predictorNear(base) {
  const known = features(base), first = affine(layers[0], known);
  const { centre, scale, low, high, is_whole } = model.link;
  return (x) => {
    let a = affine(layers[0], features(x).map((value, k) => value - known[k]), first);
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
