// What differs between two JSON values: each place, and within a text each word and letter.

const MAX_CELLS = 4_000_000;

const isBranch = (value) => value !== null && typeof value === "object" && !JSON.isRawJSON(value);

/** As [path, before, after]. A side that has nothing there is undefined. */
export function differences(before, after, path = []) {
  if (!isBranch(before) || !isBranch(after) || Array.isArray(before) !== Array.isArray(after)) {
    return JSON.stringify(before) === JSON.stringify(after) ? [] : [[path, before, after]];
  }
  const own = (value, key) => (Object.hasOwn(value, key) ? value[key] : undefined);
  const keys = new Set([...Object.keys(before), ...Object.keys(after)]);
  return [...keys].flatMap((key) => differences(own(before, key), own(after, key), [...path, key]));
}

/** Two texts as runs of [kept, removed, added]. */
export function runs(before, after) {
  const [old, now] = [before, after].map((text) => text.match(/[\p{L}\p{N}]+|[^]/gu) ?? []);
  if (old.length * now.length > MAX_CELLS) return byLetter(before, after);
  const common = Array.from({ length: old.length + 1 }, () => new Uint16Array(now.length + 1));
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = now.length - 1; j >= 0; j--) common[i][j] = old[i] === now[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
  }
  const found = [["", "", ""]];
  for (let i = 0, j = 0; i < old.length || j < now.length; ) {
    const last = found.at(-1);
    if (old[i] === now[j]) {
      if (last[1] || last[2]) found.push([old[i], "", ""]);
      else last[0] += old[i];
      i++, j++;
    } else if (j === now.length || (i < old.length && common[i + 1][j] >= common[i][j + 1])) last[1] += old[i++];
    else last[2] += now[j++];
  }
  return found.flatMap(([kept, removed, added]) => {
    const finer = byLetter(removed, added);
    const isSlight = finer[0][1].length <= 2 && finer[0][2].length <= 2; // Otherwise whole words are easier to read.
    return isSlight ? [[kept, "", ""], ...finer] : [[kept, removed, added]];
  });
}

/** Less what both begin and end with. */
function byLetter(before, after) {
  const [old, now] = [[...before], [...after]];
  let start = 0;
  while (start < old.length && old[start] === now[start]) start++;
  let end = 0;
  while (end < Math.min(old.length, now.length) - start && old.at(-1 - end) === now.at(-1 - end)) end++;
  const middle = (letters) => letters.slice(start, letters.length - end).join("");
  return [[old.slice(0, start).join(""), middle(old), middle(now)], [old.slice(old.length - end).join(""), "", ""]];
}
