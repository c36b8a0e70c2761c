// Numbers, sizes and times as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const tenths = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 2 });

export const count = (value) => whole.format(value);
export const compact = (value) => short.format(value);
export const rate = (value) => `${(value < 100 ? tenths : whole).format(value)}/s`;
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const clock = (ms) => new Date(ms).toLocaleTimeString([], { hourCycle: "h23" });
export const moment = (ms) => `${new Date(ms).toLocaleDateString([], { dateStyle: "medium" })}, ${clock(ms)}`;
export const exchangeName = (name) => name || "(default)";
export const valueText = (value) => (typeof value === "string" ? value : JSON.stringify(value));
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${tenths.format(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  return `${Math.floor(seconds / 86400)} d ${Math.floor(seconds / 3600) % 24} h`;
}
