// How the inspector's small charts draw the two sides, and what is not finite.

import { colour, legend } from "../shared/chart.js";
import { label } from "../shared/labels.js";

export const CHART_HEIGHT = 170;

export const sideLegend = (sides, hasFlaws = false) =>
  legend([
    ...(sides.length > 1 ? sides.map((side) => [side, label(side)]) : []),
    hasFlaws && ["nonfinite", label("nonfinite")],
  ]);

/** Target is solid and golden dotted, so that they differ by more than colour. */
export const sideLine = (side, shape) => ({
  color: colour(side),
  width: 1.6,
  dash: side === "golden" ? "dot" : "solid",
  shape,
});

/** Marks along the top of a chart, on a `yaxis2` that is `FLAW_AXIS`. */
export const flawMarks = (x) => ({
  x,
  y: x.map(() => 0.96),
  yaxis: "y2",
  mode: "markers",
  hoverinfo: "skip",
  marker: { symbol: "square", size: 7, color: colour("nan") },
});

export const FLAW_AXIS = { overlaying: "y", visible: false, range: [0, 1] };
