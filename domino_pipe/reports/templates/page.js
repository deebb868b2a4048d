// Draws a page's data with Plotly. A user's text goes into the page only through textContent, or as Plotly's entities.
(async () => {
  const byId = (id) => document.getElementById(id);
  const { viewer, charts } = JSON.parse(byId("data").textContent);
  const CONFIG = { responsive: true, displaylogo: false, scrollZoom: false, displayModeBar: false, plotGlPixelRatio: Math.min(devicePixelRatio, 2) };
  const FONT = { family: "system-ui, sans-serif", size: 13, color: "#1c2126" };
  const NO_VALUE = 65535;
  const PAPER_WIDTH = 700;
  // Where the eye lies, along the body's aft, sideways and upward axes.
  const EYES = { Start: [-0.6, -0.68, 0.42], Front: [-1, 0, 0.1], Side: [0, -1, 0.1], Rear: [1, 0, 0.1], Top: [0, -0.02, 1], Below: [0, -0.02, -1] };

  function inflated(text) {
    const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  }

  async function unpacked({ low, step, levels }) {
    return Float32Array.from(new Uint16Array(await inflated(levels)), (level) => (level === NO_VALUE ? NaN : low + step * level));
  }

  async function allUnpacked(values) {
    return Object.fromEntries(await Promise.all(Object.entries(values).map(async ([key, own]) => [key, await unpacked(own)])));
  }

  function shown(value) {
    return Number.isNaN(value) ? "none" : String(Number(value.toPrecision(4)));
  }

  function reading(names, point, layers, valueOf) {
    const place = names.map((name, at) => `${name} = ${shown(point[at])}`).join(", ");
    return `At ${place} m. ${layers.map((layer) => `${layer.title}: ${shown(valueOf(layer.key))}`).join("; ")}.`;
  }

  function colorBar(layer) {
    return { orientation: "h", y: 1, yanchor: "bottom", len: 0.9, thickness: 12, outlinewidth: 0, title: { text: layer.label, side: "top" } };
  }

  function onPointing(plot, show) {
    for (const name of ["plotly_hover", "plotly_click"]) {
      plot.removeAllListeners(name);
      plot.on(name, ({ points }) => points[0].curveNumber === 0 && show(points[0]));
    }
  }

  async function drawCharts(home, list) {
    home.querySelectorAll(".chart").forEach((plot) => Plotly.purge(plot));
    home.replaceChildren();
    const plots = list.map(({ caption }) => {
      const figure = home.appendChild(document.createElement("figure"));
      figure.appendChild(document.createElement("figcaption")).textContent = caption;
      return Object.assign(figure.appendChild(document.createElement("div")), { className: "chart" });
    });
    for (const [at, { data, layout }] of structuredClone(list).entries()) {
      for (const axis of [layout.xaxis, layout.yaxis]) Object.assign(axis, { automargin: true, fixedrange: true });
      const legend = { orientation: "h", y: 1, yanchor: "bottom" };
      await Plotly.newPlot(plots[at], data, { font: FONT, legend, margin: { l: 10, r: 10, t: 10, b: 10 }, ...layout }, CONFIG);
    }
  }

  function camera(scene, eyeName) {
    const toWorld = (own, size) => Object.fromEntries([..."xyz"].map((name, at) => [name, size * own.reduce((sum, share, axis) => sum + share * scene.axes[axis][at], 0)]));
    const distance = byId("surface").clientWidth < 600 ? 2.8 : 1.8;
    return { eye: toWorld(EYES[eyeName], distance), up: toWorld([0, 0, 1], 1), center: toWorld([0, 0, -0.14], 1) };
  }

  function boundsOf(scene) {
    return scene.mesh.points.map(({ low, step }) => [low, low + (NO_VALUE - 1) * step]);
  }

  // Axes of one scale, which hold the body and the arrow.
  function frameAround(scene, arrow) {
    const ends = boundsOf(scene).map((own, at) => [...own, ...arrow["xyz"[at]]]);
    const size = Math.max(...ends.map((own) => Math.max(...own) - Math.min(...own)));
    const frame = { aspectmode: "manual", aspectratio: {} };
    for (const [at, name] of [..."xyz"].entries()) {
      const range = [Math.min(...ends[at]) - 0.03 * size, Math.max(...ends[at]) + 0.03 * size];
      const share = (range[1] - range[0]) / size;
      frame[`${name}axis`] = { title: { text: `${name} (m)` }, range, nticks: 2 + Math.round(4 * share), showspikes: false };
      frame.aspectratio[name] = 1.5 * share;
    }
    return frame;
  }

  function flowArrow(scene) {
    const ends = boundsOf(scene);
    const size = Math.max(...ends.map(([low, high]) => high - low));
    const tip = ends.map(([low, high], at) => (low + high) / 2 - scene.axes[0][at] * ((high - low) / 2 + 0.04 * size));
    const [x, y, z] = tip.map((own, at) => [own - 0.16 * size * scene.stream[at], own - 0.04 * size * scene.stream[at]]);
    const [u, v, w] = scene.stream.map((own) => [own]);
    const line = { type: "scatter3d", mode: "lines+text", x, y, z, text: ["flow", ""], line: { color: "#1c2126", width: 5 } };
    const head = { type: "cone", x: [tip[0]], y: [tip[1]], z: [tip[2]], u, v, w, anchor: "tip", sizemode: "absolute", sizeref: 0.06 * size };
    return [line, { ...head, colorscale: [[0, "#1c2126"], [1, "#1c2126"]], showscale: false }].map((own) => ({ ...own, hoverinfo: "skip" }));
  }

  async function drawSurface(scene) {
    byId("surface-view").hidden = !scene.mesh;
    if (!scene.mesh) return;
    const plot = byId("surface");
    const layers = viewer.surface.filter(({ key }) => key in scene.mesh.values);
    const layer = viewer.surface[byId("surface-layer").selectedIndex];
    const [points, values] = [await Promise.all(scene.mesh.points.map(unpacked)), await allUnpacked(scene.mesh.values)];
    const corners = new Int32Array(await inflated(scene.mesh.corners));
    for (let at = 1; at < corners.length; at++) corners[at] += corners[at - 1];
    const [i, j, k] = [0, 1, 2].map((corner) => corners.filter((_, at) => at % 3 === corner));
    const [x, y, z] = points;
    const colors = { intensity: values[layer.key], intensitymode: "cell", cmin: layer.low, cmax: layer.high, colorscale: layer.colors, colorbar: colorBar(layer) };
    const lighting = { ambient: 0.62, diffuse: 0.45, specular: 0, fresnel: 0, facenormalsepsilon: 0, vertexnormalsepsilon: 0 };
    const body = { type: "mesh3d", x, y, z, i, j, k, ...colors, lighting, lightposition: { x: -1e4, y: 2e4, z: -3e4 }, flatshading: true, hoverinfo: "none" };
    const traces = [body, ...flowArrow(scene)];
    const view = { ...frameAround(scene, traces[1]), camera: plot.layout?.scene.camera ?? camera(scene, "Start") };
    // Plotly notes a reader's turns only in the layout that it was first given.
    const layout = Object.assign(plot.layout ?? {}, { scene: view, font: FONT, showlegend: false, margin: { l: 0, r: 0, t: 60, b: 0 } });
    await Plotly.react(plot, traces, layout, CONFIG);
    const coarse = scene.mesh.isCoarsened ? " The picture has a coarser mesh than the results, with the nearest cell's value on each facet." : "";
    byId("surface-note").textContent = layer.note + coarse;
    onPointing(plot, ({ pointNumber: face }) => {
      const middle = points.map((own) => (own[i[face]] + own[j[face]] + own[k[face]]) / 3);
      byId("surface-value").textContent = reading([..."xyz"], middle, layers, (key) => values[key][face]);
    });
  }

  async function drawSlice(scene) {
    byId("slice-view").hidden = !scene.slices.length || !viewer.flow.length;
    if (byId("slice-view").hidden) return;
    const [plot, stacks, slider] = ["slice", "slice-stack", "slice-place"].map(byId);
    if (!stacks.length) stacks.append(...scene.slices.map(({ view }) => new Option(view)));
    const stack = scene.slices[stacks.selectedIndex];
    const [across, upward, places] = stack.lines;
    if (slider.dataset.stack !== stacks.value) Object.assign(slider, { max: places.length - 1, value: places.length >> 1 });
    slider.dataset.stack = stacks.value;
    stacks.parentNode.hidden = stacks.length < 2;
    slider.parentNode.hidden = places.length < 2;
    const plane = Number(slider.value);
    const layer = viewer.flow[byId("slice-layer").selectedIndex];
    const values = await allUnpacked(stack.values);
    const first = (row) => (plane * upward.length + row) * across.length;
    const z = upward.map((_, row) => Array.from(values[layer.key].subarray(first(row), first(row + 1))));
    const image = { type: "heatmap", x: across, y: upward, z, zmin: layer.low, zmax: layer.high, colorscale: layer.colors, colorbar: colorBar(layer), hoverinfo: "none" };
    const [xaxis, yaxis] = stack.names.map((name) => ({ tickprefix: `${name} = `, showtickprefix: "first", ticksuffix: " m", automargin: true, constrain: "domain", fixedrange: true, showgrid: false, zeroline: false }));
    const height = 100 + Math.min(380, ((plot.clientWidth - 65) * upward.length) / across.length);
    plot.style.height = `${height}px`;
    const frame = { font: FONT, height, plot_bgcolor: "#b8bec5", margin: { l: 55, r: 10, t: 65, b: 35 } };
    await Plotly.react(plot, [image], { xaxis, yaxis: { ...yaxis, scaleanchor: "x" }, ...frame }, CONFIG);
    byId("slice-label").textContent = `${stack.names[2]} = ${shown(places[plane])} m`;
    byId("slice-note").textContent = `${layer.note} The body is grey.`;
    onPointing(plot, ({ pointNumber: [row, column] }) => {
      const point = [across[column], upward[row], places[plane]];
      byId("slice-value").textContent = reading(stack.names, point, viewer.flow, (key) => values[key][first(row) + column]);
    });
  }

  async function drawScene(scene) {
    for (const part of document.querySelectorAll("[data-scene]")) part.hidden = viewer.scenes[part.dataset.scene] !== scene;
    for (const id of ["surface-value", "slice-value"]) if (!byId(id).firstElementChild) byId(id).textContent = "";
    await drawSurface(scene);
    await drawSlice(scene);
    await drawCharts(byId("scene-charts"), scene.charts);
  }

  // Drawings wait for each other, and the page says when none is left, for whoever drives it by a program.
  let drawing = Promise.resolve();
  function inTurn(draw) {
    document.body.ariaBusy = "true";
    const own = (drawing = drawing
      .then(() => draw(viewer?.scenes[byId("scene").selectedIndex]))
      .catch(reportError)
      .then(() => own === drawing && (document.body.ariaBusy = "false")));
  }

  // A WebGL canvas prints blank unless it keeps its picture, and Plotly has no setting for that.
  const { getContext } = HTMLCanvasElement.prototype;
  HTMLCanvasElement.prototype.getContext = function (kind, options) {
    return getContext.call(this, kind, { ...options, preserveDrawingBuffer: true });
  };
  inTurn(async () => {
    const library = document.createElement("script");
    library.textContent = new TextDecoder().decode(await inflated(byId("library").textContent));
    document.head.append(library);
    if (charts.length) await drawCharts(byId("charts"), charts);
  });
  // A plot keeps its width in pixels, so the whole page is scaled to the paper.
  addEventListener("beforeprint", () => {
    const width = document.querySelector("h1").clientWidth;
    Object.assign(document.body.style, { width: `${width}px`, zoom: Math.min(1, PAPER_WIDTH / (width + 32)) });
  });
  addEventListener("afterprint", () => Object.assign(document.body.style, { width: "", zoom: "" }));
  if (!viewer) return;
  inTurn(drawScene);
  const redrawn = { scene: drawScene, "surface-layer": drawSurface, "slice-layer": drawSlice, "slice-stack": drawSlice, "slice-place": drawSlice };
  for (const [id, draw] of Object.entries(redrawn)) byId(id).addEventListener("input", () => inTurn(draw));
  for (const button of document.querySelectorAll("[data-eye]")) {
    button.addEventListener("click", () => inTurn((scene) => Plotly.relayout(byId("surface"), { "scene.camera": camera(scene, button.dataset.eye) })));
  }
  for (const button of document.querySelectorAll("[data-opens]")) {
    button.addEventListener("click", () => {
      byId("scene").selectedIndex = button.dataset.opens;
      byId("viewer").scrollIntoView();
      inTurn(drawScene);
    });
  }
})();
