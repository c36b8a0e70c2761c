import { h } from "../dom.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";

const PATHS = {
  overview: "M3 12h4l3-8 4 16 3-8h4",
  queues: "M3 7h18v10H3zM11 7v10M16 7v10",
  exchanges: "M12 3l9 9-9 9-9-9zM9 12h6",
  routing: "M3 12h5c4 0 3-6 7-6h6M8 12c4 0 3 6 7 6h6M18 3l3 3-3 3M18 15l3 3-3 3",
  connections: "M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0zM12 17v4",
  cluster: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01",
  vhosts: "M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 17l9 5 9-5",
  users: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM4 21c.5-4 4-6 8-6s7.5 2 8 6",
  policies: "M4 7h16M4 17h16M9 4v6M15 14v6",
  definitions: "M6 3h8l5 5v13H6zM13 3v6h6M10 13h5M10 17h5",
  theme: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5z",
  keys: "M3 6h18v12H3zM7 10h.01M12 10h.01M17 10h.01M8 14h8",
  logout: "M10 4H5v16h5M10 12h11M17 8l4 4-4 4",
  warning: "M12 4l9.5 16h-19zM12 10v4M12 17h.01",
  bad: `${RING}M12 8v5M12 16h.01`,
  note: `${RING}M12 11v5M12 8h.01`,
  good: `${RING}M8 12l3 3 5-6`,
  close: "M6 6l12 12M18 6L6 18",
  chevron: "M9 6l6 6-6 6",
};

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
