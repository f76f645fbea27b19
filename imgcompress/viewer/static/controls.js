// The sliders for the frame, the band, the rank and the contrast.

import { getElement } from "./common.js";

const MIN_CONTRAST_SPAN = 0.001; // In percent.

function showValue(slider, text) {
  getElement(`${slider.id}-value`).textContent = text;
  slider.setAttribute("aria-valuetext", text);
}

function configureSlider(slider, max, value) {
  getElement(`${slider.id}-control`).hidden = max <= 1;
  slider.max = Math.max(max, 1);
  slider.value = value;
}

export class Controls {
  #frame = getElement("frame");
  #band = getElement("band");
  #rank = getElement("rank");
  #black = getElement("black");
  #white = getElement("white");
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
    this.#black.addEventListener("input", () => {
      this.#black.value = Math.min(this.#black.valueAsNumber, this.#white.valueAsNumber - MIN_CONTRAST_SPAN);
    });
    this.#white.addEventListener("input", () => {
      this.#white.value = Math.max(this.#white.valueAsNumber, this.#black.valueAsNumber + MIN_CONTRAST_SPAN);
    });
    getElement("panel").addEventListener("input", () => this.#applyChange());
    getElement("full-range").addEventListener("click", () => this.setContrast({ black: 0, white: 1 }));
  }

  get frameIndex() {
    return this.#frame.valueAsNumber - 1;
  }

  /** Show the sliders that apply to a file with these details, at their initial values. */
  configure({ frameCount = 0, bandCount = 0, maxRank = 0, contrast = null }) {
    configureSlider(this.#frame, frameCount, 1);
    configureSlider(this.#band, bandCount, 0);
    configureSlider(this.#rank, maxRank, maxRank);
    getElement("contrast-control").hidden = !contrast;
    this.setContrast(contrast ?? { black: 0, white: 1 });
  }

  setContrast({ black, white }) {
    this.#black.value = 100 * black;
    this.#white.value = 100 * white;
    this.#applyChange();
  }

  stepFrame(frameOffset) {
    this.#frame.value = this.#frame.valueAsNumber + frameOffset;
    this.#applyChange();
  }

  /** Return the query parameters that select what the sliders show. */
  createQuery() {
    const query = new URLSearchParams({ black: this.#black.value / 100, white: this.#white.value / 100 });
    if (this.#frame.max > 1) {
      query.set("frame", this.frameIndex);
    }
    if (this.#band.valueAsNumber > 0) {
      query.set("band", this.#band.valueAsNumber - 1);
    }
    if (this.#rank.value !== this.#rank.max) {
      query.set("rank", this.#rank.value);
    }
    return query;
  }

  #applyChange() {
    for (const slider of [this.#frame, this.#band, this.#rank]) {
      showValue(slider, slider.valueAsNumber ? `${slider.value} / ${slider.max}` : "Overview");
    }
    for (const slider of [this.#black, this.#white]) {
      showValue(slider, `${slider.valueAsNumber.toFixed(1)}%`);
    }
    this.#onChange();
  }
}
