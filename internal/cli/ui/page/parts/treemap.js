// Divides a rectangle among some weights, into pieces that are close to square.

/** @typedef {{x: number, y: number, width: number, height: number}} Box */

/**
 * Returns a box for each weight. It cuts the longer side where the weights are halved, and goes on in both parts.
 * @param {number[]} weights Above zero, and best with the largest first.
 * @param {Box} box
 * @returns {Box[]}
 */
export function treemap(weights, box) {
  if (weights.length <= 1) return weights.map(() => box);
  const total = weights.reduce((sum, weight) => sum + weight);
  let cut = 1;
  let before = weights[0];
  for (; cut < weights.length - 1 && before + weights[cut] / 2 < total / 2; cut++) before += weights[cut];
  const { x, y, width, height } = box;
  const share = before / total;
  const [first, second] = width > height
    ? [{ ...box, width: width * share }, { ...box, x: x + width * share, width: width * (1 - share) }]
    : [{ ...box, height: height * share }, { ...box, y: y + height * share, height: height * (1 - share) }];
  return [...treemap(weights.slice(0, cut), first), ...treemap(weights.slice(cut), second)];
}
