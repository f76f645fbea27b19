"use strict";

const ERROR_GAIN = 4;
const INITIAL_RANK = 5;
const MAX_LEVEL = 255;
const RGB_CHANNEL_COUNT = 3;
const RGBA_CHANNEL_COUNT = 4;
const ALPHA_CHANNEL = 3;
const MIN_SMOOTHED_SIZE = 200; // Smaller images are magnified without interpolation.
// The geometry of the variance plot, in SVG user units.
const PLOT = { left: 56, bottom: 222, width: 350, height: 210, yLabelX: 48, yLabelOffset: 4, xLabelY: 238 };
const FRACTION_AXIS_MINIMA = [0.8, 0.6, 0]; // The axis starts at the first of these that is below the curve.
const FRACTION_TICK_POSITIONS = [0, 0.25, 0.5, 0.75, 1];
const RANK_TICKS = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000];

const getElement = (id) => document.getElementById(id);
const model = JSON.parse(getElement("model").textContent);
const { height, width, bandCount, sliderRanks, metricsByRank } = model;
const pixelCount = height * width;
const maxRank = metricsByRank.length;
const maxAxisRank = Math.max(maxRank, 2);
const slider = getElement("slider");
const rankInput = getElement("rank");
const thresholdButtons = [...getElement("thresholds").querySelectorAll("button")];
const plottedButtons = [...document.querySelector(".thresholds").querySelectorAll("button")];
const minFraction = FRACTION_AXIS_MINIMA.find((minimum) => minimum < model.fractionByRank[0]) ?? 0;

/** Invert `_encode_integers` in slider_images.py. Return null if the array is absent. */
async function decodeIntegers(base64Text) {
  if (base64Text === null) return null;
  const deflatedBytes = Uint8Array.from(atob(base64Text), (character) => character.charCodeAt(0));
  const stream = new Blob([deflatedBytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(stream).arrayBuffer();
  const bytePlanes = new Uint8Array(buffer);
  const values = new Float32Array(bytePlanes.length / 2);
  let value = 0;
  for (let index = 0; index < values.length; index++) {
    const zigzagCode = bytePlanes[index] | (bytePlanes[values.length + index] << 8);
    value += (zigzagCode >> 1) ^ -(zigzagCode & 1);
    values[index] = value;
  }
  return values;
}

/** A low-rank matrix as a running sum. `setRank` updates only the components between the old and the new rank. */
class LowRankMatrix {
  constructor(left, right, gains, bandCount) {
    this.left = left;
    this.right = right;
    this.gains = gains;
    this.bandCount = bandCount;
    this.rank = 0;
    this.maxRank = gains.length - 1;
    this.rowCount = left.length / gains.length;
    this.columnCount = right.length / gains.length;
    this.values = new Float64Array(this.rowCount * this.columnCount);
    const meanComponent = gains.length - 1;
    this.addComponent(meanComponent, 1);
  }

  addComponent(component, sign) {
    const { rowCount, columnCount, values } = this;
    const rightVector = this.right.subarray(component * columnCount, (component + 1) * columnCount);
    for (let row = 0; row < rowCount; row++) {
      const weight = sign * this.gains[component] * this.left[component * rowCount + row];
      const rowOffset = row * columnCount;
      for (let column = 0; column < columnCount; column++) {
        values[rowOffset + column] += weight * rightVector[column];
      }
    }
  }

  setRank(rank) {
    while (this.rank < Math.min(rank, this.maxRank)) {
      this.addComponent(this.rank, 1);
      this.rank++;
    }
    while (this.rank > rank) {
      this.rank--;
      this.addComponent(this.rank, -1);
    }
  }

  /** Write the bands of this matrix to `planes` (band × height × width), starting at index `firstBand`. */
  writePlanes(planes, firstBand) {
    const [cellHeight, cellWidth] = model.cellShape;
    const cellsPerRow = Math.ceil(width / cellWidth);
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < width; x++) {
        const row = Math.floor(y / cellHeight) * cellsPerRow + Math.floor(x / cellWidth);
        const pixelInCell = (y % cellHeight) * cellWidth + (x % cellWidth);
        const offset = row * this.columnCount + pixelInCell * this.bandCount;
        for (let band = 0; band < this.bandCount; band++) {
          planes[(firstBand + band) * pixelCount + y * width + x] = this.values[offset + band];
        }
      }
    }
  }
}

async function decodeMatrix(encodedMatrix) {
  const left = await decodeIntegers(encodedMatrix.left);
  const right = await decodeIntegers(encodedMatrix.right);
  return new LowRankMatrix(left, right, encodedMatrix.gains, encodedMatrix.bandCount);
}

/** Convert RGB planes to sRGB by trilinear interpolation. See `_encode_color_table` in slider_images.py. */
function convertToSrgb(planes, colorTable) {
  if (colorTable === null) return planes;
  const entryCount = colorTable.length / RGB_CHANNEL_COUNT;
  const gridSize = Math.round(Math.cbrt(entryCount));
  const scale = (gridSize - 1) / (MAX_LEVEL + 0.001); // The margin maps MAX_LEVEL below the last grid point.
  const interpolateValues = (low, high, coordinate) => low + (high - low) * (coordinate - Math.floor(coordinate));
  const interpolateBlueAxis = (offset, blue) => interpolateValues(colorTable[offset], colorTable[offset + 1], blue);
  const interpolateGreenBlueAxes = (offset, green, blue) =>
    interpolateValues(interpolateBlueAxis(offset, blue), interpolateBlueAxis(offset + gridSize, blue), green);

  const srgbPlanes = new Uint8ClampedArray(planes.length);
  for (let pixelIndex = 0; pixelIndex < pixelCount; pixelIndex++) {
    const red = planes[pixelIndex] * scale;
    const green = planes[pixelCount + pixelIndex] * scale;
    const blue = planes[2 * pixelCount + pixelIndex] * scale;
    const entryIndex = (Math.floor(red) * gridSize + Math.floor(green)) * gridSize + Math.floor(blue);
    for (let channel = 0; channel < RGB_CHANNEL_COUNT; channel++) {
      const offset = channel * entryCount + entryIndex;
      const lowRedValue = interpolateGreenBlueAxes(offset, green, blue);
      const highRedValue = interpolateGreenBlueAxes(offset + gridSize * gridSize, green, blue);
      srgbPlanes[channel * pixelCount + pixelIndex] = interpolateValues(lowRedValue, highRedValue, red);
    }
  }
  return srgbPlanes;
}

/** Draw one grayscale plane or three RGB planes on a canvas. `alpha` is null for an opaque image. */
function drawPlanes(canvasId, planes, alpha) {
  const canvas = getElement(canvasId);
  canvas.width = width;
  canvas.height = height;
  canvas.classList.toggle("pixelated", Math.max(width, height) < MIN_SMOOTHED_SIZE);
  canvas.style.setProperty("--aspect-ratio", width / height);
  const image = new ImageData(width, height);
  const planeStride = planes.length > pixelCount ? pixelCount : 0;
  for (let pixelIndex = 0; pixelIndex < pixelCount; pixelIndex++) {
    const offset = RGBA_CHANNEL_COUNT * pixelIndex;
    for (let channel = 0; channel < RGB_CHANNEL_COUNT; channel++) {
      image.data[offset + channel] = planes[channel * planeStride + pixelIndex];
    }
    image.data[offset + ALPHA_CHANNEL] = alpha === null ? MAX_LEVEL : alpha[pixelIndex];
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}

/** Return the RMS error over the bands as one plane, in which white is zero. */
function computeErrorPlane(planes, originalPlanes) {
  return Uint8ClampedArray.from({ length: pixelCount }, (_, pixelIndex) => {
    let squaredError = 0;
    for (let offset = pixelIndex; offset < planes.length; offset += pixelCount) {
      squaredError += (planes[offset] - originalPlanes[offset]) ** 2;
    }
    return MAX_LEVEL - ERROR_GAIN * Math.sqrt(squaredError / bandCount);
  });
}

const computePlotX = (rank) => PLOT.left + (PLOT.width * Math.log(rank)) / Math.log(maxAxisRank);
const computePlotY = (fraction) => PLOT.bottom - (PLOT.height * Math.max(fraction - minFraction, 0)) / (1 - minFraction);
const computeCurvePoint = (rank) => ({ x: computePlotX(rank), y: computePlotY(model.fractionByRank[rank - 1]) });

function formatFractionTick(position) {
  const fraction = minFraction + position * (1 - minFraction);
  const percentage = Math.round(100 * fraction);
  const y = computePlotY(fraction);
  const gridLine = `<line x1="${PLOT.left}" x2="${PLOT.left + PLOT.width}" y1="${y}" y2="${y}"/>`;
  const label = `<text x="${PLOT.yLabelX}" y="${y + PLOT.yLabelOffset}" text-anchor="end">${percentage}%</text>`;
  return gridLine + label;
}

function formatRankTick(rank) {
  return `<text x="${computePlotX(rank)}" y="${PLOT.xLabelY}" text-anchor="middle">${rank}</text>`;
}

function formatThresholdMarker(button) {
  const rank = Number(button.dataset.rank);
  const { x, y } = computeCurvePoint(rank);
  return `<circle data-rank="${rank}" cx="${x}" cy="${y}" r="6"><title>${button.textContent}</title></circle>`;
}

function drawVariancePlot() {
  const fractionTicks = FRACTION_TICK_POSITIONS.map(formatFractionTick);
  const rankTicks = RANK_TICKS.filter((rank) => rank <= maxAxisRank).map(formatRankTick);
  const points = model.fractionByRank.map((_, index) => computeCurvePoint(index + 1));
  getElement("grid").innerHTML = [...fractionTicks, ...rankTicks].join("");
  getElement("threshold-markers").innerHTML = plottedButtons.map(formatThresholdMarker).join("");
  const pointList = points.map(({ x, y }) => `${x},${y}`).join(" ");
  getElement("variance-curve").setAttribute("points", pointList);
}

/** Update the metrics, the plot marker and all controls except the rank input. */
function updateControls(rank) {
  const displayedRank = Math.min(rank, model.maxImageRank);
  const { psnr, rmse } = metricsByRank[displayedRank - 1];
  getElement("displayed-rank").textContent = displayedRank;
  getElement("approximation").setAttribute("aria-label", `The approximation at rank ${displayedRank}: PSNR ${psnr}`);
  getElement("error").setAttribute("aria-label", `The error at rank ${displayedRank}: RMSE ${rmse}`);
  getElement("rank-limit-notice").hidden = rank <= model.maxImageRank;
  for (const [id, text] of Object.entries(metricsByRank[rank - 1])) {
    getElement(id).textContent = text;
  }
  for (const button of thresholdButtons) {
    button.setAttribute("aria-pressed", Number(button.dataset.rank) === rank);
  }
  slider.value = sliderRanks.findLastIndex((sliderRank) => sliderRank <= rank);
  slider.setAttribute("aria-valuetext", `rank ${rank}`);
  const { x, y } = computeCurvePoint(rank);
  getElement("rank-marker").setAttribute("cx", x);
  getElement("rank-marker").setAttribute("cy", y);
}

/** Enable the controls and select the initial rank. `drawImages` is called with each selected rank. */
function initializeControls(drawImages) {
  let currentRank;

  function showRank(rank) {
    currentRank = rank;
    drawImages(rank);
    updateControls(rank);
  }

  function selectRank(rank) {
    showRank(rank);
    rankInput.value = rank;
  }

  slider.max = sliderRanks.length - 1;
  slider.disabled = false;
  slider.addEventListener("input", () => selectRank(sliderRanks[slider.value]));
  rankInput.max = maxRank;
  rankInput.disabled = false;
  // The typed text is replaced with the clamped rank only after editing is complete.
  rankInput.addEventListener("input", () => {
    if (rankInput.value === "") return;
    const typedRank = Math.round(rankInput.value);
    const clampedRank = Math.min(Math.max(typedRank, 1), maxRank);
    showRank(clampedRank);
  });
  rankInput.addEventListener("change", () => {
    rankInput.value = currentRank;
  });
  for (const element of document.querySelectorAll("[data-rank]")) {
    element.addEventListener("click", () => selectRank(Number(element.dataset.rank)));
  }
  selectRank(Math.min(INITIAL_RANK, maxRank));
}

async function initializePage() {
  const encodedArrays = [model.original, model.alpha, model.colorTable];
  const [originalPlanes, alpha, colorTable] = await Promise.all(encodedArrays.map(decodeIntegers));
  const matrices = await Promise.all(model.matrices.map(decodeMatrix));
  const planes = new Uint8ClampedArray(bandCount * pixelCount);

  function drawImages(rank) {
    for (const [index, matrix] of matrices.entries()) {
      matrix.setRank(rank);
      matrix.writePlanes(planes, index);
    }
    drawPlanes("approximation", convertToSrgb(planes, colorTable), alpha);
    drawPlanes("error", computeErrorPlane(planes, originalPlanes), alpha);
  }

  drawVariancePlot();
  drawPlanes("original", convertToSrgb(originalPlanes, colorTable), alpha);
  initializeControls(drawImages);
}

initializePage();
