// The virtualized grid: only the rows near the viewport are in the document.

import { clamp, createElement, formatFileCount, getElement, releaseImage } from "./common.js";
import { Tile } from "./thumbnails.js";

const MIN_TILE_WIDTH = 230;
const MIN_COLUMN_COUNT = 2;
const MAX_COLUMN_COUNT = 6; // Bounds the number of photos that must be decoded for one screen.
const TILE_ASPECT_RATIO = 4 / 3;
const LABEL_HEIGHT_EMS = 1.5;
const HEADING_HEIGHT_EMS = 2.8;
const OVERSCAN_PIXELS = 400;

function createHeading({ title, files }) {
  return createElement("h2", "row", title, " ", createElement("small", "", formatFileCount(files.length)));
}

export class Grid {
  /** All listed files, in display order. */
  files = [];

  #scroller = getElement("scroller");
  #container = getElement("grid");
  #thumbnailQueue;
  #sections = [];
  #rows = []; // Each is `{ top, height, section, files }`. A heading has no files.
  #rowIndicesByFile = new Map();
  #elementsByRow = new Map();
  #tilesByFile = new Map();
  #activeFile = null; // Its tile is the only one in the tab order.

  constructor(thumbnailQueue, openFile) {
    this.#thumbnailQueue = thumbnailQueue;
    this.#scroller.addEventListener("scroll", () => this.#renderRows(), { passive: true });
    new ResizeObserver(() => this.showSections(this.#sections, { keepsPosition: true })).observe(this.#scroller);
    this.#container.addEventListener("click", (event) => {
      const file = this.#findEventFile(event);
      if (file) {
        openFile(file);
      }
    });
    this.#container.addEventListener("keydown", (event) => this.#handleKey(event));
  }

  /** Display `sections`. With `keepsPosition`, the first visible file and the focus remain where they are. */
  showSections(sections, { keepsPosition }) {
    const scrollTop = this.#scroller.scrollTop;
    const anchorRow = this.#rows.find((row) => row.files.length && row.top + row.height > scrollTop);
    const hadFocus = this.#container.contains(document.activeElement);
    this.#sections = sections;
    this.files = sections.flatMap((section) => section.files);
    this.#layOutRows();
    const newAnchorRow = this.#rows[this.#rowIndicesByFile.get(anchorRow?.files[0])];
    const isAnchored = keepsPosition && scrollTop > 0 && newAnchorRow;
    const newScrollTop = isAnchored ? scrollTop + newAnchorRow.top - anchorRow.top : 0;
    // An assignment would stop a smooth scroll in progress.
    if (newScrollTop !== scrollTop) {
      this.#scroller.scrollTop = newScrollTop;
    }
    this.#renderRows();
    if (hadFocus) {
      this.#tilesByFile.get(this.#activeFile)?.element.focus({ preventScroll: true });
    }
  }

  scrollToSection(sectionIndex) {
    this.#scroller.scrollTop = this.#rows.find((row) => row.section === this.#sections[sectionIndex]).top;
  }

  /** Scroll to the tile of `file`, if it is listed, and focus it. */
  focusFile(file) {
    const row = this.#rows[this.#rowIndicesByFile.get(file)];
    if (!row) {
      return;
    }
    const minScrollTop = row.top + row.height - this.#scroller.clientHeight;
    this.#scroller.scrollTop = clamp(this.#scroller.scrollTop, minScrollTop, row.top);
    this.#activeFile = file;
    this.#renderRows();
    this.#tilesByFile.get(file).element.focus({ preventScroll: true });
  }

  #layOutRows() {
    const width = this.#container.clientWidth;
    const fontSize = parseFloat(getComputedStyle(this.#container).fontSize);
    const columnCount = clamp(Math.floor(width / MIN_TILE_WIDTH), MIN_COLUMN_COUNT, MAX_COLUMN_COUNT);
    const rowHeight = Math.round(width / columnCount / TILE_ASPECT_RATIO + LABEL_HEIGHT_EMS * fontSize);
    this.#rows = [];
    this.#rowIndicesByFile.clear();
    let top = 0;
    const appendRow = (section, files, height) => {
      files.forEach((file) => this.#rowIndicesByFile.set(file, this.#rows.length));
      this.#rows.push({ top, height, section, files });
      top += height;
    };
    for (const section of this.#sections) {
      appendRow(section, [], Math.round(HEADING_HEIGHT_EMS * fontSize));
      for (let start = 0; start < section.files.length; start += columnCount) {
        appendRow(section, section.files.slice(start, start + columnCount), rowHeight);
      }
    }
    this.#container.style.setProperty("--column-count", columnCount);
    this.#container.style.height = `${top}px`;
  }

  #renderRows() {
    const viewTop = this.#scroller.scrollTop;
    const viewBottom = viewTop + this.#scroller.clientHeight;
    const isNearView = (row, margin) => row.top + row.height > viewTop - margin && row.top < viewBottom + margin;
    const rows = this.#rows.filter((row) => isNearView(row, OVERSCAN_PIXELS));
    const files = rows.flatMap((row) => row.files);
    const visibleFiles = rows.filter((row) => isNearView(row, 0)).flatMap((row) => row.files);

    this.#removeOtherElements(rows, files);
    let nextElement = null;
    for (const row of rows.toReversed()) {
      if (!this.#elementsByRow.has(row)) {
        this.#elementsByRow.set(row, this.#container.insertBefore(this.#createRow(row), nextElement));
      }
      nextElement = this.#elementsByRow.get(row);
    }
    if (!files.includes(this.#activeFile)) {
      this.#activeFile = visibleFiles[0];
    }
    for (const [file, tile] of this.#tilesByFile) {
      tile.element.tabIndex = file === this.#activeFile ? 0 : -1;
    }
    const getTile = (file) => this.#tilesByFile.get(file);
    this.#thumbnailQueue.setTiles(visibleFiles.map(getTile), files.map(getTile));
  }

  #removeOtherElements(rows, files) {
    for (const [row, element] of this.#elementsByRow) {
      if (!rows.includes(row)) {
        element.remove();
        this.#elementsByRow.delete(row);
      }
    }
    for (const [file, tile] of this.#tilesByFile) {
      if (!files.includes(file)) {
        releaseImage(tile.image);
        this.#tilesByFile.delete(file);
      }
    }
  }

  #createRow({ top, height, section, files }) {
    const element = files.length
      ? createElement("div", "row", ...files.map((file) => this.#getTileElement(file)))
      : createHeading(section);
    element.style.top = `${top}px`;
    element.style.height = `${height}px`;
    return element;
  }

  #getTileElement(file) {
    if (!this.#tilesByFile.has(file)) {
      this.#tilesByFile.set(file, new Tile(file));
    }
    const { element } = this.#tilesByFile.get(file);
    element.title = file.description?.caption || file.name;
    return element;
  }

  #findEventFile(event) {
    const element = event.target.closest(".tile");
    return [...this.#tilesByFile.values()].find((tile) => tile.element === element)?.file;
  }

  #handleKey(event) {
    const file = this.#findEventFile(event);
    if (!file || event.altKey || event.metaKey) {
      return;
    }
    const pageRowCount = Math.max(1, Math.floor(this.#scroller.clientHeight / event.target.offsetHeight));
    const targetGettersByKey = {
      ArrowLeft: () => this.files[this.files.indexOf(file) - 1],
      ArrowRight: () => this.files[this.files.indexOf(file) + 1],
      ArrowUp: () => this.#findFileInColumn(file, -1),
      ArrowDown: () => this.#findFileInColumn(file, 1),
      PageUp: () => this.#findFileInColumn(file, -pageRowCount),
      PageDown: () => this.#findFileInColumn(file, pageRowCount),
      Home: () => this.files[0],
      End: () => this.files.at(-1),
    };
    if (event.key in targetGettersByKey) {
      event.preventDefault();
      this.focusFile(targetGettersByKey[event.key]());
    }
  }

  /** Return the file that is `rowOffset` rows of tiles below `file`, or the nearest one. */
  #findFileInColumn(file, rowOffset) {
    const row = this.#rows[this.#rowIndicesByFile.get(file)];
    const tileRows = this.#rows.filter(({ files }) => files.length);
    const { files } = tileRows[clamp(tileRows.indexOf(row) + rowOffset, 0, tileRows.length - 1)];
    return files[row.files.indexOf(file)] ?? files.at(-1);
  }
}
