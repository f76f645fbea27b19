// The list of files, their descriptions, and their search and grouping.

import { fetchJson } from "./common.js";

const DESCRIPTION_BATCH_SIZE = 200;
const MILLISECONDS_PER_MINUTE = 60_000;
const MONTH_LENGTH = "YYYY-MM".length;
const DATE_TIME_LENGTH = "YYYY-MM-DDThh:mm:ss".length;
const NAME_COLLATOR = new Intl.Collator(undefined, { numeric: true });
const MONTH_FORMAT = new Intl.DateTimeFormat("en", { month: "long", year: "numeric", timeZone: "UTC" });

/** Remove case and accents, so that "koln" matches "Köln" in either Unicode normalization form. */
function normalizeText(text) {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
}

/** Format a timestamp like a date taken: in ISO 8601, in local time. */
function formatLocalTime(milliseconds) {
  const offset = new Date(milliseconds).getTimezoneOffset() * MILLISECONDS_PER_MINUTE;
  return new Date(milliseconds - offset).toJSON()?.slice(0, DATE_TIME_LENGTH) ?? "";
}

function formatMonth(month) {
  const date = new Date(`${month}-01`);
  return Number.isNaN(date.getTime()) ? month : MONTH_FORMAT.format(date);
}

function compareByDate(first, second) {
  if (first.date !== second.date) {
    return first.date < second.date ? -1 : 1;
  }
  return NAME_COLLATOR.compare(first.name, second.name);
}

function getSearchText(file) {
  const { caption = "", camera = "", keywords = [] } = file.description ?? {};
  const [day] = file.date.split("T");
  file.searchText ??= normalizeText([`${file.directory}/${file.name}`, caption, camera, day, ...keywords].join("\n"));
  return file.searchText;
}

export class Library {
  static async load() {
    return new Library(await fetchJson("catalog"));
  }

  constructor({ title, files }) {
    this.title = title;
    this.files = files;
    this.filesById = new Map(files.map((file) => [file.id, file]));
    for (const file of files) {
      file.modifiedDate = formatLocalTime(file.modified);
      file.date = file.modifiedDate;
    }
    this.unindexedFiles = new Set(files.filter((file) => file.isImage));
  }

  /** Load one batch of descriptions, starting with those of `preferredFiles`. */
  async loadDescriptions(preferredFiles, batchSize = DESCRIPTION_BATCH_SIZE) {
    const ids = new Set();
    for (const candidates of [preferredFiles, this.unindexedFiles]) {
      for (const file of candidates) {
        if (ids.size === batchSize) {
          break;
        }
        if (this.unindexedFiles.has(file)) {
          ids.add(file.id);
        }
      }
    }
    if (ids.size === 0) {
      return;
    }
    const descriptions = await fetchJson(`descriptions?ids=${[...ids].join(",")}`);
    for (const [id, description] of Object.entries(descriptions)) {
      const file = this.filesById.get(id);
      file.description = description;
      file.date = description.dateTaken || file.modifiedDate;
      file.searchText = null;
      this.unindexedFiles.delete(file);
    }
  }

  /** Return the files that contain every word of `query`, as a list of `{ title, files }`. */
  listSections(query, grouping) {
    const words = normalizeText(query).split(/\s+/).filter(Boolean);
    const isByDate = grouping === "date";
    const filesByKey = new Map();
    for (const file of this.files.sort(compareByDate)) {
      if (words.every((word) => getSearchText(file).includes(word))) {
        const key = isByDate ? file.date.slice(0, MONTH_LENGTH) : file.directory;
        if (!filesByKey.has(key)) {
          filesByKey.set(key, []);
        }
        filesByKey.get(key).push(file);
      }
    }
    const keys = [...filesByKey.keys()].sort(NAME_COLLATOR.compare);
    return keys.map((key) => ({ title: isByDate ? formatMonth(key) : key || this.title, files: filesByKey.get(key) }));
  }
}
